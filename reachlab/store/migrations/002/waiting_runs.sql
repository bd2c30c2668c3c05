-- The dashboard polls for the runs that can be resumed.
CREATE INDEX waiting_runs ON runs (started_at) WHERE status = 'waiting';
