"""Sampling units, confidence intervals and verdicts."""
