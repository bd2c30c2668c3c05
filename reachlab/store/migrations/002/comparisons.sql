-- zlib-compressed JSON, keyed by its hash, so that comparisons share equal tool lists, case sets and replies.
CREATE TABLE comparison_parts (key TEXT PRIMARY KEY, content BLOB NOT NULL);

CREATE TABLE comparisons (
    id INTEGER PRIMARY KEY,
    created_at REAL NOT NULL,
    kind TEXT NOT NULL,  -- compare, explore or confirm
    git_commit TEXT,
    verdict TEXT NOT NULL,
    totals TEXT NOT NULL,  -- JSON: one object per model and variant, for listing without reading a part
    part_keys TEXT NOT NULL  -- JSON: each part's name, and its key in comparison_parts
);
