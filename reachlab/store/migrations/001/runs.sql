-- One ReAct loop. A follow-up turn is another run of the same conversation, whose parent is the turn before.
CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    conversation TEXT NOT NULL,
    parent TEXT,
    agent TEXT NOT NULL,
    model TEXT NOT NULL,
    variant TEXT NOT NULL,
    query TEXT NOT NULL,
    -- JSON: the options, the variant's words, and how to reach the model, without credentials.
    setup TEXT NOT NULL,
    -- A run's status, or 'running' while it is under way or if its process died.
    status TEXT NOT NULL,
    answer TEXT,
    error TEXT,
    started_at REAL NOT NULL,
    -- When it last came to rest, whether to wait or for good.
    ended_at REAL,
    steps INTEGER NOT NULL,
    calls INTEGER NOT NULL,
    model_ms REAL NOT NULL,
    input_tokens INTEGER,
    output_tokens INTEGER,
    -- The open lab that is driving it now, if any.
    runner TEXT,
    -- Counts the writes to this row, so that a process can tell when another has moved the run on.
    revision INTEGER NOT NULL
);
CREATE INDEX runs_by_time ON runs (started_at);

-- One reply of the model. Its calls are the rows of `calls` with this run and step.
CREATE TABLE steps (
    run TEXT NOT NULL,
    step INTEGER NOT NULL,
    kind TEXT NOT NULL,
    started_at REAL NOT NULL,
    model_ms REAL NOT NULL,
    input_tokens INTEGER,
    output_tokens INTEGER,
    offer TEXT NOT NULL,
    -- JSON: the whole step, with each call's result and what the model was told.
    body TEXT NOT NULL,
    PRIMARY KEY (run, step)
);

-- Each list of tools that a step was shown, as JSON: `tool` (registered), `name`, `description`, `input_schema`.
CREATE TABLE offers (
    hash TEXT PRIMARY KEY,
    tools TEXT NOT NULL
);
