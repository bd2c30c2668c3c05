"""The wire formats of OpenAI's Chat Completions and Responses APIs."""
