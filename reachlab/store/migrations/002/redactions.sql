-- Which parts of a call were redacted: the bits in store/redactions.py.
ALTER TABLE calls ADD COLUMN redacted INTEGER NOT NULL DEFAULT 0;
-- Format 1 cannot distinguish a marker from literal user text, so each counts as a redaction.
UPDATE calls SET redacted = 1
WHERE id IN (SELECT id FROM call_log WHERE instr(whole_arguments, '[secret]'));
UPDATE calls SET redacted = redacted | 2
WHERE id IN (SELECT id FROM call_log WHERE instr(coalesce(whole_result, error), '[secret]'));
CREATE INDEX calls_redacted ON calls (agent, conversation) WHERE redacted;
