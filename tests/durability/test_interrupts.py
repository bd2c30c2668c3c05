"""An interrupt aborts operations that block indefinitely, and leaves the lab usable."""

import itertools
import sqlite3
import threading
from contextlib import closing

import pytest

import reachlab as rl
from tests.support.fake_openai_server import FakeOpenAIServer, RawResponse, build_http_error
from tests.support.interrupts import expect_interrupt
from tests.support.processes import list_descendants, wait_for_exit
from tests.support.waiting import wait_until

CASES = [{"query": f"Rate {index}?", "expected": "get_rate"} for index in range(40)]
MODEL_COMMANDS = {
    "compare": lambda lab, model: lab.compare(CASES, model=model),
    "run": lambda lab, model: lab.run("Rate?", model),
    "improve": lambda lab, model: lab.improve(CASES, model),
    "ablate": lambda lab, model: lab.ablate("get_rate", CASES, model),
    "suggest_cases": lambda lab, model: lab.suggest_cases(lab.folder / "cases.csv", model),
}


@pytest.mark.parametrize("command", MODEL_COMMANDS)
@pytest.mark.parametrize(
    "failure",
    [RawResponse(" ", after_body="stall"), build_http_error(429, headers={"Retry-After": "100"})],
    ids=["stall", "limit"],
)
def test_interrupt_aborts_provider_wait(lab, command, failure):
    lab.tool(lambda: 7.1, name="get_rate", description="Get a rate. It is today's.")
    with FakeOpenAIServer(failure) as server, expect_interrupt(lambda: server.request_count):
        MODEL_COMMANDS[command](lab, server.create_model(timeout=600))


@pytest.mark.parametrize("isolation", ["process", "sandbox"])
def test_interrupt_terminates_all_load_test_processes(lab, program, isolation):
    program("sleep")
    if isolation == "sandbox":
        program("bwrap")
    executor = {"kind": "shell", "command": ["sleep", "600"]}
    lab.tool(name="sleep", read_only=True, timeout=600, isolation=isolation, executor=executor)
    existing_processes, new_processes = list_descendants(), set()
    with expect_interrupt(
        lambda: new_processes.update(list_descendants() - existing_processes) or len(new_processes) >= 2
    ):
        lab.load_test("sleep", concurrency=2)
    assert new_processes and wait_for_exit(new_processes | list_descendants() - existing_processes)
    wait_until(lambda: set(lab.calls().cause) == {"cancelled"})


def test_interrupt_aborts_database_lock_wait(lab, monkeypatch):
    lab.tool(lambda: 1, name="one")
    with closing(sqlite3.connect(lab.folder / "lab.sqlite", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        monkeypatch.setattr("reachlab.store.database.BUSY_TIMEOUT_SECONDS", 600)
        with expect_interrupt():
            lab.call("one")
        monkeypatch.setattr("reachlab.store.database.BUSY_TIMEOUT_SECONDS", 0)
        assert "another process has held the lock" in lab.call("one").error
    assert lab.call("one").ok


def test_interrupt_aborts_long_query(lab):
    infinite_query = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
    with expect_interrupt(), lab._db.open_reader() as connection:
        connection.execute(infinite_query)


@pytest.mark.parametrize("command", ["call", "approve", "submit"])
def test_interrupt_after_any_statement_causes_no_hang_or_duplicate(lab, command):
    effects, execute = [], lab._db.execute
    with rl.Lab(lab.folder) as other:
        for instance in (lab, other):
            instance.tool(lambda index: effects.append(index), name="pay", approval=command == "approve")
        for index in itertools.count():
            ticket = command == "approve" and lab.call("pay", {"index": index}).ticket
            statement_counter = itertools.count()

            def execute_and_interrupt(*statement, index=index, statement_counter=statement_counter):
                cursor = execute(*statement)
                if threading.current_thread() is threading.main_thread() and next(statement_counter) == index:
                    raise KeyboardInterrupt
                return cursor

            def send_request(lab, index=index, ticket=ticket):
                return (
                    lab.approve(ticket)
                    if ticket
                    else getattr(lab, command)("pay", {"index": index}, "owner", str(index))
                )

            lab._db.execute = execute_and_interrupt
            try:
                send_request(lab)
                break
            except KeyboardInterrupt:
                pass
            finally:
                del lab._db.execute
            retry = send_request(other)
            result = retry.wait(20).result if command == "submit" else retry
            assert result.ok or result.error == "The call was cancelled. It had not started."
            assert effects.count(index) == result.ok
    assert index > 8
