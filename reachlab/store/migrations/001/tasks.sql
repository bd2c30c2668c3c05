-- A call that its caller does not wait for. Its arguments, runner and result are those of its row in `calls`.
CREATE TABLE tasks (
    id TEXT PRIMARY KEY,
    call INTEGER NOT NULL UNIQUE,
    agent TEXT NOT NULL,
    tool TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'PENDING',
    by_model INTEGER NOT NULL,
    repeatable INTEGER NOT NULL DEFAULT 1,  -- 0 once something has started that must not run twice.
    recoveries INTEGER NOT NULL DEFAULT 0,  -- How often it was started again after its process died.
    created_at REAL NOT NULL,
    started_at REAL,
    ended_at REAL,
    estimate_seconds REAL,
    summary TEXT
);
CREATE INDEX pending_tasks ON tasks (call) WHERE status = 'PENDING';
CREATE INDEX tasks_by_agent ON tasks (agent, call);
CREATE INDEX tasks_by_tool ON tasks (tool, call);
-- Where an agent's finished tasks are announced. The row of the agent '' is the chat that hears of tickets.
CREATE TABLE addresses (
    agent TEXT PRIMARY KEY,
    url TEXT NOT NULL,
    secret TEXT NOT NULL,  -- Signs webhooks, or the chat's links.
    options TEXT NOT NULL
);
-- A message to an address, written in the transaction that gave cause for it.
CREATE TABLE deliveries (
    subject TEXT PRIMARY KEY,  -- A task or a ticket.
    agent TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'pending',  -- Then sent, failed or dropped.
    attempts INTEGER NOT NULL DEFAULT 0,
    due_at REAL NOT NULL,
    error TEXT,
    body TEXT  -- NULL for a ticket, whose link is never stored.
);
CREATE INDEX pending_deliveries ON deliveries (due_at) WHERE state = 'pending';
