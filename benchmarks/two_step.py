"""How many two-step tasks a model solves with the assistant's tools.

    python benchmarks/two_step.py [--model MODEL] [--tasks 1-20] [--example]

A task is solved if both expected calls succeed, in separate steps and in order, no other mail is sent,
and the answer holds the expected fact.
This script approves every mail, to an outbox in a temporary directory.
"""

import argparse
import contextlib
import re
import tempfile
from collections import Counter
from pathlib import Path

import yaml
from scipy.stats import binomtest

import reachlab as rl

ROOT = Path(__file__).resolve().parents[1]
TASKS = yaml.safe_load((ROOT / "data/two_step_tasks.yaml").read_text(encoding="utf-8"))


def matches_expected(expected, actual):
    if not isinstance(expected, str):
        return expected == actual
    if expected.startswith("/"):
        return bool(re.search(expected[1:-1], str(actual), re.IGNORECASE))
    return expected.casefold() == str(actual).strip().casefold()


def find_failure(task, run):
    """Describe why `run` fails `task`, or return None."""
    steps = iter(run.steps)
    for call in task["calls"]:
        [(tool, arguments)] = call.items()
        results = (
            a.result for step in steps for a in step.actions if a.result and a.result.ok and a.tool == tool
        )
        if not any(
            all(matches_expected(value, r.arguments[name]) for name, value in arguments.items())
            for r in results
        ):
            return f"no correct call to {tool}"
    if sum(call.ok and call.tool == "send_mail" for call in run.calls) > (task["kind"] == "mail"):
        return "an extra mail was sent"
    if run.status != "answered":
        return run.status
    return None if matches_expected(task["answer"], run.answer) else "wrong answer"


def run_task(lab, task, model, **options):
    run = lab.run(task["query"], model, max_steps=5, **options)
    while run.status == "waiting":
        lab.approve(run.ticket, by="two_step.py")
    if run.status == "provider_error":
        raise SystemExit(run.error)  # That is not the model's failure, so there is no score.
    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--model", default="local")
    parser.add_argument("--tasks", default=f"1-{len(TASKS)}", metavar="FIRST-LAST")
    parser.add_argument("--example", action="store_true", help="add the assistant's worked example")
    parser.add_argument("--traces", action="store_true", help="print each run")
    args = parser.parse_args()
    first, last = map(int, args.tasks.split("-"))
    examples = ROOT / "tool_specs/assistant_examples.yaml" if args.example else ()
    attempted, solved = Counter(), Counter()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory), rl.Lab() as lab:
        lab.load(ROOT / "tool_specs/assistant.yaml")
        for number, task in enumerate(TASKS[first - 1 : last], first):
            run = run_task(lab, task, args.model, examples=examples)
            failure = find_failure(task, run)
            attempted[task["kind"]] += 1
            solved[task["kind"]] += failure is None
            print(f"{number:2} {failure or 'solved':32} {task['query']}", flush=True)
            if args.traces:
                print(run, end="\n\n", flush=True)
    low, high = binomtest(solved.total(), attempted.total()).proportion_ci(method="wilson")
    print(", ".join(f"{kind} {solved[kind]} of {attempted[kind]}" for kind in attempted))
    print(
        f"{args.model} solved {solved.total()} of {attempted.total()} (95% interval {low:.0%} to {high:.0%})."
    )


if __name__ == "__main__":
    main()
