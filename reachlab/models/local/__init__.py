"""The backend for in-process llama.cpp models."""
