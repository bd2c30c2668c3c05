-- The side that each case was dealt to, by the hash of its request.
CREATE TABLE sides (
    fingerprint TEXT PRIMARY KEY,
    held_out INTEGER NOT NULL
) WITHOUT ROWID;

-- Each distinct claim that was put to held-out cases, and those cases' hashes as a JSON list.
CREATE TABLE confirmations (
    claim TEXT PRIMARY KEY,
    number INTEGER NOT NULL,
    fingerprints TEXT NOT NULL
);
