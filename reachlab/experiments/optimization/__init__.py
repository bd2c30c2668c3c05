"""Tune descriptions on working cases, and confirm them on holdout cases."""
