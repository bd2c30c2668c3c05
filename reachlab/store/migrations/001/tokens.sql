-- Each served agent's one token, as its SHA-256. The token itself is never stored.
CREATE TABLE tokens (
    agent TEXT PRIMARY KEY,
    hash BLOB NOT NULL UNIQUE,
    issued_at REAL NOT NULL
);
