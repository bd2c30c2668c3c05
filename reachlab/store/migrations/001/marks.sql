-- What a person says of a model's pick: a logged call, a run's step that called nothing, or an imported one.
CREATE TABLE marks (
    pick TEXT PRIMARY KEY,  -- As users name it: '17', 'r0a1b2c3d4e:2' or 'i17'.
    call INTEGER UNIQUE,
    run TEXT,  -- Of a call too. Pruning spares what `call` and `run` name.
    step INTEGER,
    imported INTEGER UNIQUE,
    correct INTEGER NOT NULL,
    should_be TEXT,  -- A JSON list of tools, empty if no call was right. NULL if nobody has said.
    marked_at REAL NOT NULL
);
CREATE INDEX marks_by_step ON marks (run, step) WHERE call IS NULL;
