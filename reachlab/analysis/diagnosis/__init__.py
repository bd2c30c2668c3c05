"""Detect anomalies in the call log and identify their likely causes."""
