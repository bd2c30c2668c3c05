-- The holdout split, by the hash of the normalized request. `sides` has hashes of exact requests, which SQL
-- cannot convert: a row moves from there to here when its case is next read.
CREATE TABLE request_sides (
    request_key TEXT PRIMARY KEY,
    held_out INTEGER NOT NULL
) WITHOUT ROWID;

-- Wording keys, in the order in which they were first recorded.
CREATE TABLE wordings (
    id INTEGER PRIMARY KEY,
    wording_key TEXT NOT NULL UNIQUE
);

-- Requests whose results were read. Only wordings up to last_wording_id predate that.
CREATE TABLE exposures (
    request_key TEXT PRIMARY KEY,
    last_wording_id INTEGER NOT NULL
) WITHOUT ROWID;

-- The request keys of a comparison, as a JSON list.
CREATE TABLE case_sets (
    case_set_key TEXT PRIMARY KEY,
    request_keys TEXT NOT NULL
);

-- Each look at a hypothesis: a variant against a baseline on a model. `marks` has one score character per trial.
CREATE TABLE looks (
    id INTEGER PRIMARY KEY,
    hypothesis_key TEXT NOT NULL,
    number INTEGER NOT NULL,
    case_set_key TEXT NOT NULL,
    design_key TEXT NOT NULL,
    marks TEXT NOT NULL
);
CREATE INDEX looks_by_hypothesis ON looks (hypothesis_key);
