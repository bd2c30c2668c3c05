import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from reachlab.gateway.call import Call

CYCLE = []
CYCLE.append(CYCLE)


class Unprintable:
    def __repr__(self):
        raise RuntimeError


def test_row_records_caller_arguments_and_outcome(granted_lab, read_log):
    call = Call("get_rate", {"base": "USD"}, "bot", by_model=True, run="r", step=2, variant="precise")
    result = asyncio.run(granted_lab._gateway.call_tool(call))
    (row,) = read_log()
    expected = {"id": result.id, "agent": "bot", "run": "r", "step": 2, "variant": "precise", "version": "1"}
    assert (
        row.items() >= (expected | {"arguments": '{"base":"USD"}', "result": "7.1", "status": "ok"}).items()
    )
    assert all(row[name] for name in ("at", "hash", "gateway_ms", "execution_ms", "attempts", "pool_size"))


def test_call_that_cannot_be_logged_does_not_run(granted_lab, sent_mails):
    ticket = granted_lab.call("send", {"to": "a"}, "bot").ticket
    granted_lab._db.execute("PRAGMA query_only = ON")
    for result in (
        granted_lab.call("send", {"to": "a"}),
        granted_lab.call("send", {"to": "a"}, request_id="r"),
    ):
        assert result.status == "unavailable"
        assert "could not be logged" in result.error
    with pytest.raises(Exception, match="readonly"):
        granted_lab.approve(ticket)
    assert sent_mails == []


def test_unlogged_outcome_is_returned_and_logged_later(lab, reopen_lab):
    lab.tool(lambda: lab._db.execute("PRAGMA query_only = ON") and 42, name="f")
    result = lab.call("f", request_id="r")
    assert (result.value, "could not be logged" in result.note) == (42, True)
    lab._db.execute("PRAGMA query_only = OFF")
    other_lab = reopen_lab()
    other_lab.tool(lambda: "twice", name="f")
    assert [caller_lab.call("f", request_id="r").value for caller_lab in (lab, other_lab)] == [42, 42]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (pd.DataFrame({"a": [1]}, index=pd.Index(["x"], name="k")), [{"k": "x", "a": 1}]),
        ({"n": np.arange(2), 1: np.float32("inf")}, {"n": [0, 1], "1": "Infinity"}),
        ([b"\xff", float("nan"), None], [{"base64": "/w=="}, "NaN", None]),
        (10**30, 10**30),
        (1 << 20_000, hex(1 << 20_000)),
        (CYCLE, ["<cycle>"]),
        ("\ud800", "\\ud800"),
        (Unprintable(), "<Unprintable>"),
    ],
    ids=range(8),
)
def test_non_json_result_is_logged_and_returned_unchanged(lab, read_log, value, expected):
    lab.tool(lambda: value, name="f")
    result = lab.call("f", request_id="r")
    assert result.value is value
    assert lab.call("f", request_id="r").value is value
    assert json.loads(read_log()[0]["whole_result"]) == result.to_dict()["value"] == expected
    assert repr(result).startswith("ok")


def test_oversized_result_is_an_error(lab):
    lab.tool(lambda: "x" * (17 << 20), name="f")
    assert "16 MiB" in lab.call("f").error


def test_sampling_omits_payloads_but_keeps_rows(granted_lab, read_log):
    granted_lab.sample(0)
    granted_lab.call("get_rate", {"base": "USD"})
    granted_lab.call("get_rate", {"base": 1})
    granted_lab.call("get_rate", {"base": "EUR"}, request_id="r")
    payloads = [(row["arguments"], row["result"]) for row in read_log()]
    assert payloads == [(None, None), ('{"base":1}', None), ('{"base":"EUR"}', "7.1")]


def test_markup_and_control_characters_are_escaped(granted_lab):
    result = granted_lab.call("send", {"to": "<b>\x1b[2J\u202e"})
    assert "<b>" not in result._repr_html_()
    assert all(line.isprintable() for line in repr(result).splitlines())


def test_request_id_replays_only_for_the_same_agent(granted_lab, register_tools, reopen_lab, sent_mails):
    labs = [register_tools(lab, approval=False) for lab in (granted_lab, reopen_lab())]
    with ThreadPoolExecutor(8) as thread_pool:
        results = list(
            thread_pool.map(lambda index: labs[index % 2].call("send", {"to": "a"}, "bot", "r"), range(8))
        )
    assert [result.value for result in results] == ["sent to a"] * 8
    assert (sum(result.replayed for result in results), sent_mails) == (7, ["a"])
    assert granted_lab.call("send", {"to": "b"}, "bot", "r").status == "invalid"
    assert not granted_lab.call("send", {"to": "a"}, "owner", "r").replayed


def test_rate_limited_call_does_not_consume_its_request_id(granted_lab):
    granted_lab.limit("1/hour")
    granted_lab.call("get_rate", {"base": "USD"})
    assert granted_lab.call("send", {"to": "a"}, request_id="r").status == "limited"
    granted_lab.limit(None)
    assert granted_lab.call("send", {"to": "a"}, request_id="r").ok


def test_call_whose_process_died_is_not_run_again(granted_lab, sent_mails):
    code = """if True:
        import os, sys, reachlab
        lab = reachlab.Lab(sys.argv[1])
        lab.tool(lambda to: os._exit(9), name="send")
        lab.call("send", {"to": "a"}, request_id="r")"""
    assert subprocess.run([sys.executable, "-c", code, granted_lab.folder]).returncode == 9
    result = granted_lab.call("send", {"to": "a"}, request_id="r")
    assert (result.status, "outcome is unknown" in result.error, sent_mails) == ("error", True, [])
