"""The Python caller's value is exact, and no marker reaches a tool instead of the redacted text."""

import asyncio
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import reachlab as rl

ORIGINAL = "image: postgres:17\n"
REDACTED = "image: [secret]:17\n"


@pytest.fixture
def files():
    return {"app.yaml": ORIGINAL, "notes.md": "Logs show [secret] instead.\n"}


@pytest.fixture
def register_file_tools(lab, files, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")

    def register_on_lab(target):
        def fail(name="app.yaml"):
            raise TimeoutError

        def read(name="app.yaml"):
            return files[name]

        target.tool(read, description="Read.", read_only=True)
        target.tool(read, name="read_approved", description="Read.", approval=True)
        target.tool(fail, description="Fail.", read_only=True, retries=0, fallback={"tool": "read"})
        target.tool(lambda text: files.update(out=text), name="write", description="Write.", approval=False)
        return target

    register_on_lab(lab).grant(["read", "write"], "bot")
    return register_on_lab


pytestmark = pytest.mark.usefixtures("register_file_tools")


def approve_read(lab):
    pending = lab.call("read_approved")
    lab.approve(pending)
    return lab.outcome(pending)


READERS = {
    "call": lambda lab: lab.call("read"),
    "acall": lambda lab: asyncio.run(lab.acall("read")),
    "task": lambda lab: lab.submit("read").wait().result,
    "approval": approve_read,
    "replay": lambda lab: [lab.call("read", request_id="r") for _ in range(2)][1],
    "fallback": lambda lab: lab.call("fail"),
    "replayed_fallback": lambda lab: [lab.call("fail", request_id="r") for _ in range(2)][1],
}


@pytest.mark.parametrize("reader", READERS)
def test_value_is_exact_and_displays_are_redacted(lab, files, reader):
    result = READERS[reader](lab)
    assert (result.status, result.value, result.redacted) == ("ok", ORIGINAL, True)
    assert lab.call("write", {"text": result.value}).ok
    assert files["out"] == ORIGINAL
    assert "postgres" not in f"{result}{result._repr_html_()}{result.to_dict()}{lab.calls().to_csv()}"


def test_result_read_from_the_log_has_no_value(lab, reopen_lab, register_file_tools):
    lab.call("read", request_id="r")
    ticket = approve_read(lab).ticket
    task_id = lab.submit("read").wait().id
    lab.close()
    restarted = register_file_tools(reopen_lab())
    assert restarted.task(task_id).to_dict()["result"]["status"] == "ok"
    for result in (
        restarted.call("read", request_id="r"),
        restarted.outcome(ticket),
        restarted.task(task_id).result,
    ):
        assert (result.status, result.value) == ("error", None)
        assert "The call succeeded" in result.error
        assert result.to_dict()["value"] == REDACTED


@pytest.mark.parametrize("agent", ["owner", "bot"])
@pytest.mark.parametrize("text", [REDACTED + "port: 1\n", "image: [secret]:18", ["[secret]"]])
def test_redacted_text_is_refused_also_after_a_restart(
    lab, reopen_lab, register_file_tools, files, agent, text
):
    lab.call("read", agent=agent)
    for target in (lab, register_file_tools(reopen_lab())):
        result = target.call("write", {"text": text}, agent)
        assert (result.status, result.field) == ("invalid", "text")
    assert "out" not in files


@pytest.mark.parametrize("agent", ["owner", "bot"])
def test_literal_marker_is_accepted_if_nothing_was_redacted(
    lab, reopen_lab, register_file_tools, files, agent
):
    lab.call("read")
    first = lab.call("read", {"name": "notes.md"}, agent, request_id="r")
    for text in (first.value, first.handle):
        assert lab.call("write", {"text": text}, agent).ok
        assert files.pop("out") == files["notes.md"]
    assert (
        register_file_tools(reopen_lab()).call("read", {"name": "notes.md"}, agent, "r").value == first.value
    )


def test_handle_is_exact_for_the_owner_and_refused_for_an_agent(lab, files):
    handle = lab.call("read", agent="bot").handle
    page = lab.call("read_result", {"handle": handle}, "bot")
    for redacted_handle in (handle, page.handle):
        assert lab.call("write", {"text": redacted_handle}, "bot").status == "invalid"
    assert lab.call("write", {"text": lab.call("read").handle}).ok
    assert files["out"] == ORIGINAL


def test_displayed_arguments_are_refused(lab, files):
    displayed = lab.call("write", {"text": ORIGINAL}).arguments
    assert lab.call("write", displayed).status == "invalid"
    assert files["out"] == ORIGINAL


def test_marker_in_a_format_1_log_counts_as_a_redaction(tmp_path, register_file_tools, files):
    (directory := tmp_path / "format_1").mkdir()
    database_path = shutil.copy(Path(__file__).parents[2] / "store/labs/001.sqlite", directory / "lab.sqlite")
    with closing(sqlite3.connect(database_path)) as connection, connection:
        sql = "INSERT INTO calls (at, tool, status, agent, result) VALUES (1, 'read', 'ok', 'owner', ?)"
        call_id = connection.execute(sql, ('"image: [secret]:17"',)).lastrowid
    with register_file_tools(rl.Lab(directory)) as migrated:
        for text in (f"result://{call_id}", REDACTED):
            assert migrated.call("write", {"text": text}).status == "invalid"
    assert "out" not in files
