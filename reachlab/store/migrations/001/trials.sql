-- A model's reply to one exact request. Scores are not kept, so relabelling a case costs nothing.
CREATE TABLE trials (
    key BLOB PRIMARY KEY,
    asked_at REAL NOT NULL,
    kind TEXT NOT NULL,
    calls TEXT NOT NULL,
    text TEXT NOT NULL,
    repairs TEXT NOT NULL,
    input_tokens INTEGER,
    output_tokens INTEGER,
    seconds REAL NOT NULL
);
