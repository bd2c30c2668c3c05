-- Conversations from other agents' logs. They have no timings, and so stay out of `calls`.
-- A message points to the one before it, so a history that many requests repeat is stored once.
CREATE TABLE imported_messages (
    hash TEXT PRIMARY KEY,
    parent TEXT,
    body TEXT NOT NULL
);
-- One reply of the model.
CREATE TABLE imported_replies (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    echo TEXT NOT NULL,  -- Stands for the reply and the message before it: how a later request repeats it.
    secondhand INTEGER NOT NULL,  -- 1: it was seen only in a later request's history.
    conversation TEXT NOT NULL,
    at REAL,
    agent TEXT,
    variant TEXT,
    model TEXT,
    tools TEXT,
    message TEXT NOT NULL
);
CREATE INDEX imported_by_echo ON imported_replies (echo);
-- Each call in a reply, or one row with no tool for a reply that called nothing.
CREATE TABLE imported_picks (
    id INTEGER PRIMARY KEY,
    reply INTEGER NOT NULL,
    tool TEXT,
    arguments TEXT
);
CREATE INDEX imported_by_reply ON imported_picks (reply);
-- Each list of tool definitions, as JSON.
CREATE TABLE imported_tools (
    hash TEXT PRIMARY KEY,
    tools TEXT NOT NULL
);
