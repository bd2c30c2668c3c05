"""Write a fixture lab in the current format, with a row in each table: python -m tests.store.labs.make"""

import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import reachlab as rl
from reachlab.store.database import MIGRATIONS
from tests.support.fake_openai_server import FakeOpenAIServer, build_tool_call
from tests.support.sample_tools import DONE, SampleTools
from tests.support.waiting import wait_until
from tests.support.webhook_receiver import WebhookReceiver

CENTURY_SECONDS = 100 * 365 * 86400
# Its content hash depends on no path and no bytecode.
FETCH_TOOL = {
    "name": "fetch",
    "description": "Fetch.",
    "read_only": False,
    "executor": {"kind": "sql", "url": "sqlite://", "query": "SELECT 1"},
}
TRACE_PATH = Path(__file__).parents[2] / "sources/conversations/traces/otel_pydantic_ai.json"
RATE_CALL = build_tool_call("get_rate", base="USD")


def add_comparisons(lab):
    """Add a look, an exposure, a passed drift check and a failed one."""
    cases = [{"query": f"Request {index}", "expected": "get_rate"} for index in range(20)]
    replies = [RATE_CALL]
    with FakeOpenAIServer(lambda request: replies[-1]) as server:
        lab.compare(cases, "base", server.create_model())
        lab.compare(cases, "precise", server.create_model()).expose_cases()
        replies.append(build_tool_call("export"))
        lab.compare(cases, {"short": {"get_rate": "Rate."}}, server.create_model())


def populate_lab(lab, directory):
    SampleTools().register_tools(lab)
    lab.tool(lambda: "long " * 100, name="export", description="Export.", approval_seconds=CENTURY_SECONDS)
    lab.grant("*", "bot")
    lab.limit("100/minute", agent="bot")
    lab.token("bot")
    lab.variant("precise", {"get_rate": "Get today's rate."})
    with FakeOpenAIServer(RATE_CALL, DONE, RATE_CALL) as server:
        lab.mark(lab.run("What is a dollar?", server.create_model(), agent="bot").calls[0], "right")
        cases = [{"query": f"Question {index}", "expected": "get_rate"} for index in range(20)]
        lab.confirm(cases, "precise", server.create_model())
        messages = [{"role": "user", "content": "And a dollar?"}, RATE_CALL["choices"][0]["message"]]
        (log_path := directory / "log.jsonl").write_text(
            json.dumps({**server.requests[0], "messages": messages})
        )
    lab.import_log(log_path)
    lab.import_log(TRACE_PATH)
    lab.load(text="{tools: {ping: Ping.}, variants: {loaded: {ping: Check the line.}}}")
    add_comparisons(lab)
    lab.load([FETCH_TOOL])
    lab.approve(lab.call("fetch", agent="bot"), always=True)
    lab.call("export", request_id="done")
    lab.call("export", agent="bot")
    with WebhookReceiver() as receiver:
        lab.webhook("bot", receiver.url)
        lab.submit("get_rate", {"base": "EUR"}, "bot").wait()
        wait_until(lambda: set(lab.deliveries().state) == {"sent"})


def main():
    output_path = Path(__file__).with_name(f"{MIGRATIONS[-1].name}.sqlite")
    output_path.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as directory, rl.Lab(Path(directory, "lab")) as lab:
        populate_lab(lab, Path(directory))

        @lab.tool
        def copy():
            """Copy the lab while a call is in flight, as a crash would leave it."""
            with closing(sqlite3.connect(lab.folder / "lab.sqlite")) as connection:
                connection.execute("VACUUM INTO ?", (str(output_path),))

        assert lab.call("copy", request_id="cut off").ok


if __name__ == "__main__":
    main()
