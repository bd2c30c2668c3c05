"""Send SIGKILL to a workload at random times, and audit the lab after each kill.

python -m tests.durability.kills [KILL_COUNT [SEED]]
"""

import multiprocessing
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.durability import workload
from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    build_completion,
    build_tool_calls,
    get_query,
    get_tool_descriptions,
)
from tests.support.sample_tools import DONE
from tests.support.webhook_receiver import WebhookReceiver

WORKLOAD_KINDS = tuple(workload.WORKLOADS)
KILLS_PER_LAB = 9
"""The first kill of each lab occurs during its creation."""
_PRELOADED_MODULES = [
    *("tests.durability.workload", "aiohttp", "openai", "jsonschema", "jsonschema_rs", "filelock", "httpx2"),
    *(
        "reachlab.lab",
        "reachlab.agent.runner",
        "reachlab.analysis.frames",
        "reachlab.experiments.comparison.runner",
    ),
    *(
        "reachlab.models.endpoint.factory",
        "reachlab.sources.tools.functions",
        "reachlab.sources.cases.reader",
        "httpcore2",
    ),
    *("reachlab.experiments.comparison.multi_step", "reachlab.experiments.reports.frames"),
]


def reply_to_request(body, ledger):
    """Reply to a trial, correctly under `precise` only, or to a run: two payments, a task, a mail."""
    kind, name, *_ = get_query(body).split()
    if kind == "trial":
        ledger.append_line(
            "trial_requests", get_query(body), description := get_tool_descriptions(body)["pay"]
        )
        tool_calls = [("pay" if "bill" in description else "mail", {"name": name})]
    else:
        steps = [[("pay", "a"), ("pay", "b"), ("fetch", "")], [("mail", "")], []]
        step = steps[sum(message["role"] == "assistant" for message in body["messages"])]
        tool_calls = [(tool, {"name": f"{tool}-{name}{suffix}"}) for tool, suffix in step]
    response = (
        build_completion(build_tool_calls(*tool_calls)["choices"][0]["message"], "tool_calls", 900)
        if tool_calls
        else DONE
    )
    # A dated name needs no drift check, so only a lost trial is requested twice.
    return response | {"model": "scripted-2026-01-01"}


def kill_and_audit(context, client_arguments, kind, prefix, during_creation, rng):
    read_end, write_end = context.Pipe(duplex=False)
    worker = context.Process(target=workload.run_workload, args=(client_arguments, kind, prefix, write_end))
    worker.start()
    write_end.close()
    try:
        # Lab creation can finish within one polling interval of `wait_until`, so poll faster.
        while during_creation and worker.is_alive() and not (client_arguments[0] / "lab").exists():
            time.sleep(0.0005)
        assert during_creation or read_end.poll(60), "the workload did not finish its first iteration in 60 s"
        time.sleep(rng.random() * (0.02 if during_creation else read_end.recv()))
    finally:
        worker.kill()
        worker.join()
    assert worker.exitcode == -signal.SIGKILL, "the workload exited before SIGKILL"
    auditor = context.Process(target=workload.audit_lab, args=(client_arguments, prefix))
    auditor.start()
    auditor.join(90)
    auditor.kill()
    assert auditor.exitcode == 0, f"the audit failed after kill {prefix} in a {kind}"


def main(kill_count=200, seed=0):
    context, rng = multiprocessing.get_context("forkserver"), random.Random(seed)
    context.set_forkserver_preload(_PRELOADED_MODULES)
    ledgers = []
    with (
        tempfile.TemporaryDirectory() as root,
        FakeOpenAIServer(lambda body: reply_to_request(body, ledgers[-1]), record=False) as provider,
        WebhookReceiver() as receiver,
    ):
        receiver.handle_error = lambda *_: None  # Ignore connection resets from killed senders.
        for index in range(kill_count):
            if during_creation := index % KILLS_PER_LAB == 0:
                ledgers.append(workload.Ledger(Path(tempfile.mkdtemp(dir=root))))
            client_arguments = (ledgers[-1].directory, provider.url, receiver.url)
            kill_and_audit(
                context,
                client_arguments,
                WORKLOAD_KINDS[index % len(WORKLOAD_KINDS)],
                f"k{index}_",
                during_creation,
                rng,
            )
        acknowledgement_count = sum(len(ledger.read_lines("acknowledged")) for ledger in ledgers)
        effect_count = sum(len(ledger.read_lines("effects")) for ledger in ledgers)
        interrupted_count = sum(int(ledger.read_lines("unknown")[-1][0]) for ledger in ledgers)
    print(
        f"{kill_count} kills passed: {acknowledgement_count} acknowledgements, {effect_count} effects, "
        f"{interrupted_count} calls interrupted."
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
