"""Redact secrets in the log, in displays and in what models receive."""
