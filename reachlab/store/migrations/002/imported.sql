-- 1: the reply calls no tool and follows a tool result, so it ends a turn that did select tools.
ALTER TABLE imported_replies ADD COLUMN is_final_answer INTEGER NOT NULL DEFAULT 0;
UPDATE imported_replies SET is_final_answer = 1
WHERE id IN (SELECT reply FROM imported_picks WHERE tool IS NULL)
AND message IN (
    SELECT m.hash FROM imported_messages m JOIN imported_messages p ON p.hash = m.parent
    WHERE json_extract(p.body, '$.role') = 'tool'
);

-- Each model call and tool execution in an imported trace.
CREATE TABLE imported_operations (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,  -- The hash of the trace id and the span id.
    tool TEXT,  -- NULL for a model call.
    at REAL,
    duration_ms REAL,
    status TEXT NOT NULL,  -- 'ok', 'error' or 'timeout'.
    agent TEXT,
    variant TEXT,
    model TEXT,
    pick INTEGER,  -- The row of imported_picks that a tool execution carried out. A retry repeats it.
    error TEXT
);
CREATE INDEX imported_operations_by_pick ON imported_operations (pick) WHERE pick IS NOT NULL;

-- These views have the columns of `calls` and `runs` that the latency reports and their filters read.
CREATE VIEW imported_calls AS SELECT
    0 AS id, at, tool, status, 1 AS attempts, 0 AS gateway_ms, 0 AS queue_ms, 0 AS approval_ms,
    duration_ms AS execution_ms, NULL AS model_ms, NULL AS load_test, 0 AS replayed, 0 AS fallback, agent,
    NULL AS version, variant, model, NULL AS run
FROM imported_operations WHERE tool IS NOT NULL AND at IS NOT NULL AND duration_ms IS NOT NULL;
CREATE VIEW imported_runs AS SELECT
    NULL AS id, at AS started_at, 'answered' AS status, agent, variant, coalesce(model, '(unknown)') AS model,
    duration_ms AS model_ms
FROM imported_operations WHERE tool IS NULL AND status = 'ok' AND duration_ms IS NOT NULL;
