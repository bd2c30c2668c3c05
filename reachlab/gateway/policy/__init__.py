"""Agents, grants, bans, standing approvals and rate limits."""
