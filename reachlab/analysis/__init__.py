"""Data frames, plots and diagnostics computed from the call log."""
