"""The gateway, which checks, executes and logs every tool call."""
