"""Comparisons of variants, their statistics and reports, and description optimization."""
