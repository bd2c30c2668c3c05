-- The rate of the limit that refused the call, such as '100/minute'. The policy may have changed since.
ALTER TABLE calls ADD COLUMN limit_rate TEXT;
-- Format 1 has it only in the message 'The limit of RATE for SCOPE is used up.'
UPDATE calls SET limit_rate = substr(error, 14, instr(error, ' for ') - 14)
WHERE cause GLOB 'limit:*' AND error GLOB 'The limit of * for * is used up*';
