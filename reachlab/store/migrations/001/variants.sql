-- Every wording that a variant has had. A NULL body marks it as removed.
CREATE TABLE variants (
    name TEXT NOT NULL,
    revision INTEGER NOT NULL,
    saved_at REAL NOT NULL,
    body TEXT,
    PRIMARY KEY (name, revision)
);
