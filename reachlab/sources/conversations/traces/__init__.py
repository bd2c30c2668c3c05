"""Readers of OpenTelemetry, OpenInference, Phoenix and Langfuse traces."""
