-- One row a call, written before it runs and updated when it ends. Text that can be long comes last.
CREATE TABLE calls (
    id INTEGER PRIMARY KEY,  -- Handles name it, so pruning keeps the newest row and no id is used twice.
    at REAL NOT NULL,  -- Seconds since 1970.
    tool TEXT NOT NULL,
    status TEXT NOT NULL,  -- A result's status, or 'running': in flight, or its process died.
    attempts INTEGER NOT NULL DEFAULT 0,  -- 0: the tool did not run, as in a refusal or a replay.
    gateway_ms REAL NOT NULL DEFAULT 0,
    queue_ms REAL NOT NULL DEFAULT 0,  -- For a place in the pool, and for the executor to start.
    approval_ms REAL NOT NULL DEFAULT 0,
    execution_ms REAL NOT NULL DEFAULT 0,  -- Every attempt, and the pauses between them.
    model_ms REAL,  -- The whole reply that asked for the call, which its other calls share.
    load_test TEXT,  -- The load test that made the call, which is then no part of real traffic.
    pool_busy INTEGER,  -- The calls that held or awaited a place when this one came.
    pool_size INTEGER,
    replayed INTEGER NOT NULL DEFAULT 0,
    fallback INTEGER NOT NULL DEFAULT 0,  -- 1: this row stood in for a call that failed.
    instead INTEGER,  -- On the call that failed, the row that stood in.
    agent TEXT NOT NULL,
    version TEXT,
    variant TEXT,
    model TEXT,
    run TEXT,
    step INTEGER,
    conversation TEXT,
    request_id TEXT,
    ticket TEXT,
    hash TEXT,
    cause TEXT,  -- The check or fault behind the status: 'schema:enum', 'rule', 'limit:vendor:acme', 'breaker'...
    field TEXT,  -- The argument that made the call invalid.
    error TEXT,
    arguments TEXT,  -- JSON. NULL if it is in `payloads`, or was not sampled.
    result TEXT
);
CREATE INDEX calls_by_run ON calls (run) WHERE run IS NOT NULL;
-- Long arguments and results, kept apart so that a scan of `calls` stays quick.
CREATE TABLE payloads (
    call INTEGER NOT NULL,
    part TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (call, part)
);
CREATE VIEW call_log AS SELECT *,
    coalesce(arguments, (SELECT body FROM payloads WHERE call = id AND part = 'arguments')) AS whole_arguments,
    coalesce(result, (SELECT body FROM payloads WHERE call = id AND part = 'result')) AS whole_result
FROM calls;
-- The first call under each request id. It is replayed for as long as this row stays.
CREATE TABLE requests (
    agent TEXT NOT NULL,
    request_id TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    call INTEGER NOT NULL,
    at REAL NOT NULL,
    PRIMARY KEY (agent, request_id)
) WITHOUT ROWID;
-- Who is running each call that another may be waiting for.
CREATE TABLE runners (
    call INTEGER PRIMARY KEY,
    runner TEXT NOT NULL
);
