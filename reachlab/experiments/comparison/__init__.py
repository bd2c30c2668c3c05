"""Plan, run and score the trials of a comparison."""
