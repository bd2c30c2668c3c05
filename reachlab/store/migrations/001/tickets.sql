-- A call that waits for a person. `state` is open, approved (but not yet run), rejected, expired or closed.
CREATE TABLE tickets (
    id TEXT PRIMARY KEY,
    state TEXT NOT NULL,
    call INTEGER NOT NULL,
    agent TEXT NOT NULL,
    tool TEXT NOT NULL,
    version TEXT NOT NULL,
    hash TEXT NOT NULL,
    created_at REAL NOT NULL,
    expires_at REAL NOT NULL,
    may_allow INTEGER NOT NULL,
    sealed INTEGER NOT NULL,
    always INTEGER NOT NULL,
    decided_by TEXT,
    decided_at REAL,
    reason TEXT,
    run TEXT,
    step INTEGER,
    variant TEXT,
    conversation TEXT,
    model TEXT,
    request TEXT,
    reasoning TEXT,
    asked TEXT,
    arguments TEXT NOT NULL,
    defaults TEXT NOT NULL
);
CREATE INDEX live_tickets ON tickets (agent) WHERE state IN ('open', 'approved');
