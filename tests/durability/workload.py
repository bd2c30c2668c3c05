"""The workload that `kills.py` kills, and the audit that follows. Each runs in a new forked process.

The workload records each name before use (`started`), and again after the lab returns (`acknowledged`).
"""

import itertools
import json
import os
import random
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing

from tqdm import tqdm

import reachlab as rl

CONCURRENCY = 2
CASE_COUNT = 10
tqdm.set_lock(threading.RLock())  # The default lock is a semaphore, which a killed process would leak.


class Ledger:
    """Append-only text files next to the lab. Each line is one write, so a kill cannot truncate it."""

    def __init__(self, directory):
        self.directory = directory

    def append_line(self, filename, *fields):
        with open(self.directory / filename, "ab", buffering=0) as file:
            file.write(f"{' '.join(map(str, fields))}\n".encode())

    def read_lines(self, filename):
        path = self.directory / filename
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def count_lines(self, filename):
        return Counter(" ".join(fields) for fields in self.read_lines(filename))


class WorkloadClient:
    """Opens the lab and registers its tools, identically in every process."""

    def __init__(self, directory, provider_url, webhook_url):
        self.ledger = ledger = Ledger(directory)
        self.lab = lab = rl.Lab(directory / "lab")
        self.model = rl.Model("openai:scripted", base_url=provider_url, concurrency=CONCURRENCY)

        def record_effect(name: str) -> str:
            """Record a side effect in the ledger."""
            time.sleep(random.uniform(0, 0.002))
            ledger.append_line("effects", name)
            time.sleep(random.uniform(0, 0.002))
            return name

        lab.tool(record_effect, name="pay", approval=False, concurrency=1)
        lab.tool(record_effect, name="mail")
        lab.tool(record_effect, name="fetch", idempotent=True, approval=False, task=True)
        lab.grant(["pay", "mail", "fetch"], "bot")
        lab.variant("precise", {"pay": "Pay a bill."})
        lab.webhook("bot", webhook_url)

    def run_comparison(self, name):
        cases = [{"query": f"trial {name} {index}", "expected": "pay"} for index in range(CASE_COUNT)]
        result = self.lab.compare(cases, model=self.model)
        assert result.summary.accuracy.tolist() == [0, 1], f"{name}: unexpected accuracy"
        return result

    def run_agent(self, name):
        run = self.lab.run(f"run {name}", self.model, agent="bot")
        self.ledger.append_line("acknowledged", "waiting", name, run.id)
        self.finish_run(run)

    def finish_run(self, run):
        for ticket in run.get_pending_tickets():
            self.approve_ticket(ticket.arguments["name"], ticket.id)
        assert run.wait(20).status == "answered", f"{run.query}: status is {run.status}"

    def run_approval(self, name):
        self.ledger.append_line("acknowledged", "call", name, self.call_tool("pay", name).id)
        ticket = self.call_tool("mail", name).ticket
        self.ledger.append_line("acknowledged", "ticket", name, ticket)
        self.approve_ticket(f"mail-{name}", ticket)
        self.ledger.append_line("acknowledged", "approved", name, ticket)

    def run_tasks(self, name):
        tasks = []
        for tool, request in itertools.product(("pay", "fetch"), (f"{name}a", f"{name}b")):
            tasks.append(self.lab.submit(tool, {"name": f"{tool}-{request}"}, "bot", f"{tool}-{request}"))
            self.ledger.append_line("acknowledged", "submitted", name, tasks[-1].id)
        for task in tasks:
            assert task.wait(20).done, f"{name}: {task} did not finish in 20 s"

    def call_tool(self, tool, name):
        return self.lab.call(tool, {"name": f"{tool}-{name}"}, "bot", f"{tool}-{name}")

    def approve_ticket(self, effect, ticket):
        self.ledger.append_line("approving", effect)
        self.lab.approve(ticket)


WORKLOADS = {
    "comparison": WorkloadClient.run_comparison,
    "run": WorkloadClient.run_agent,
    "approval": WorkloadClient.run_approval,
    "task": WorkloadClient.run_tasks,
}


def run_workload(client_arguments, kind, prefix, pipe):
    """Run until killed. Send the duration of the first iteration through `pipe`."""
    client, start_time = WorkloadClient(*client_arguments), time.monotonic()
    for index in itertools.count():
        if index == 1:
            pipe.send(time.monotonic() - start_time)
        client.ledger.append_line("started", kind, name := f"{prefix}n{index}")
        WORKLOADS[kind](client, name)
        client.ledger.append_line("acknowledged", kind, name, "-")


def audit_lab(client_arguments, prefix):
    """Check that every acknowledged record exists, then repeat every request, as a retrying client would."""
    client = WorkloadClient(*client_arguments)
    lab, ledger = client.lab, client.ledger
    with closing(sqlite3.connect(lab.folder / "lab.sqlite")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    _check_acknowledged(client, prefix)
    for kind, name in ledger.read_lines("started"):
        if name.startswith(prefix) and kind != "run":
            WORKLOADS[kind](client, name)
    for run in lab.runs(status=["running", "waiting"]).id:
        client.finish_run(lab.resume(run, client.model))
    _check_effects(client)
    repeat_counts = [
        count - 1 for trial, count in ledger.count_lines("trial_requests").items() if f" {prefix}" in trial
    ]
    assert sum(repeat_counts) <= CONCURRENCY, "trials that were not in flight were requested twice"
    tasks = lab.tasks(limit=10**6)
    assert "PENDING" not in set(tasks.status), "a task is still PENDING"
    assert set(tasks.id) == set(lab.deliveries(10**6).subject), "a task's webhook was lost"
    lab.close()
    assert os.stat(lab.folder).st_mode & 0o077 == 0 and (lab.folder / ".gitignore").read_text() == "*\n"


def _check_acknowledged(client, prefix):
    lab = client.lab
    statuses = lab.calls().set_index("id").status
    answered = set(lab.runs(status="answered")["query"])
    for kind, name, key in client.ledger.read_lines("acknowledged"):
        if name.startswith(prefix):
            check = {
                "comparison": lambda name, _: client.run_comparison(name).trials["cached"].all(),
                "waiting": lambda _, run: len(lab.trace(run).steps) >= 2,
                "run": lambda name, _: f"run {name}" in answered,
                "call": lambda _, call: statuses.get(int(call)) == "ok",
                "ticket": lambda _, ticket: lab.ticket(ticket),
                "approved": lambda _, ticket: statuses.get(lab.ticket(ticket).call) == "ok",
                "submitted": lambda _, task: lab.task(task),
            }.get(kind)
            assert check is None or check(name, key), f"{name}: the acknowledged {kind} is missing"


def _check_effects(client):
    effects, approvals = client.ledger.count_lines("effects"), client.ledger.count_lines("approving")
    calls = client.lab.calls()
    status_by_name = {json.loads(call.arguments)["name"]: call.status for call in calls.itertuples()}
    for name, count in effects.items():
        assert count == 1 or name.startswith("fetch"), f"{name} took effect {count} times"
        assert name in status_by_name, f"{name} took effect, and is not in the log"
        assert name in approvals or not name.startswith("mail"), f"{name} took effect with no approval"
    for name, status in status_by_name.items():
        assert status != "ok" or name in effects, f"{name} is logged as ok, but had no effect"
        assert status == "ok" or not name.startswith("fetch"), f"{name} is idempotent, and was not retried"
    client.ledger.append_line("unknown", sum(status != "ok" for status in status_by_name.values()))
