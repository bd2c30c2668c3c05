"""Two tools for tests of runs: one that reads, and one that needs approval."""

from tests.support.fake_openai_server import build_completion

# With fewer prompt tokens, the backend would suspect that the server drops the tools, and probe it.
DONE = build_completion({"content": "Done."}, prompt_tokens=900)


class SampleTools:
    """Records the calls to its tools, across every lab in which they are registered."""

    def __init__(self):
        self.rate_requests, self.sent = [], []

    def register_tools(self, lab):
        @lab.tool(read_only=True)
        def get_rate(base: str) -> float:
            """Get a currency's rate in yuan."""
            self.rate_requests.append(base)
            return {"USD": 7.1, "EUR": 7.7}[base]

        @lab.tool
        def send_mail(to: str, text: str = "") -> str:
            """Send a mail."""
            self.sent.append(to)
            return f"sent to {to}"

        return self


def get_tool_results(request):
    """Return the tool messages' contents in `request`, after asserting that each call has exactly one."""
    messages = request["messages"]
    call_ids = [call["id"] for message in messages for call in message.get("tool_calls") or ()]
    tool_messages = [message for message in messages if message["role"] == "tool"]
    assert [message["tool_call_id"] for message in tool_messages] == call_ids
    assert len(set(call_ids)) == len(call_ids)
    return [message["content"] for message in tool_messages]
