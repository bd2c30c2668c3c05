"""Data frames, plots and reports of a comparison."""
