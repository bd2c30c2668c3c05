-- The model that the reply reported. NULL where it reported none, and in rows of format 1.
ALTER TABLE trials ADD COLUMN model TEXT;
-- A cohort is the trials that one comparison requested from one model. NULL in rows of format 1.
ALTER TABLE trials ADD COLUMN cohort_id INTEGER;
-- Parts of input_tokens and of output_tokens. NULL where the server reported none, and in rows of format 1.
ALTER TABLE trials ADD COLUMN cached_tokens INTEGER;
ALTER TABLE trials ADD COLUMN cache_write_tokens INTEGER;
ALTER TABLE trials ADD COLUMN reasoning_tokens INTEGER;
-- The model's reasoning text.
ALTER TABLE trials ADD COLUMN reasoning TEXT NOT NULL DEFAULT '';
-- The settings that were changed so that the server accepted the request, one per line.
ALTER TABLE trials ADD COLUMN adjustments TEXT NOT NULL DEFAULT '';
-- The number of model requests that the token counts sum. It is above 1 only for a multi-step trial.
ALTER TABLE trials ADD COLUMN request_count INTEGER NOT NULL DEFAULT 1;
-- US dollars as billed, and without the provider's prompt cache. NULL where unknown.
ALTER TABLE trials ADD COLUMN cost REAL;
ALTER TABLE trials ADD COLUMN uncached_cost REAL;

-- Two cohorts in which a drift check found the same model.
CREATE TABLE cohort_links (
    cohort_id INTEGER NOT NULL,
    linked_id INTEGER NOT NULL,
    PRIMARY KEY (cohort_id, linked_id)
) WITHOUT ROWID;

-- Cohorts of a model that has since changed. Their trials stay, and are no longer used.
CREATE TABLE stale_cohorts (cohort_id INTEGER PRIMARY KEY);
