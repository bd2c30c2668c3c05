"""Benchmarks. docs/speed.md and docs/results.md have their figures."""
