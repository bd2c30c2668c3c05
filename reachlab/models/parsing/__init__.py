"""Parse model replies into text and tool calls."""
