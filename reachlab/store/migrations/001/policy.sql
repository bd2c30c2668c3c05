-- Agents, grants, bans, standing approvals and rate limits. A row with no body removes the earlier one.
CREATE TABLE policy (
    revision INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    key TEXT NOT NULL,
    body TEXT
);
-- The latest calls under each rate limit, numbered.
CREATE TABLE hits (
    counter TEXT NOT NULL,
    number INTEGER NOT NULL,
    at REAL NOT NULL,
    PRIMARY KEY (counter, number)
) WITHOUT ROWID;
