"""Selection trials on the embedded model, beside full replies to the same prompt from its chat endpoint."""

import re
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import reachlab as rl
from benchmarks.peer_comparison.harness import REACHLAB, ROOT
from benchmarks.peer_comparison.rows import format_row
from reachlab.models.local import runtime

_CASES_PER_ROUND = 4
_FIRST_NAME = re.compile(r'"name":\s*"([^"]*)"')
_SETUP = runtime.RuntimeConfig(
    None, 8192, None
)  # The default, so both sides share one loaded model and its cache.


def measure_embedded(directory: Path, count: int) -> Iterator[str]:
    """The table's two lines. Reading the tool list, once, is in neither side's time."""
    cases = rl.read_cases(ROOT / "data/lookalikes.csv")
    cases = [cases[number * len(cases) // count] for number in range(count)]
    with rl.Lab(directory / "embedded") as lab:
        lab.load(ROOT / "tool_specs/lookalikes.yaml")

        def run_trials(batch: list[rl.Case]) -> list[str]:
            comparison = lab.compare(batch, "base", "local", orders=1, progress=False)
            return [
                (*trial.selected_tools, "answer")[0]
                for trial in sorted(comparison.scored_trials, key=lambda t: t.case_index)
            ]

        def request_full_reply(case: rl.Case) -> str:
            messages = lab.request(case, model="local")["messages"][:-1]  # Without the reply's first words.
            payload = {"messages": messages, "temperature": 0, "max_tokens": 128}
            name = _FIRST_NAME.search(runtime.run_completion(_SETUP, payload, len, threading.Event())["text"])
            return name[1] if name else "answer"

        run_trials([rl.Case(query="Good morning!", expected=())])
        sides = {
            REACHLAB: run_trials,
            "full replies": lambda batch: [request_full_reply(case) for case in batch],
        }
        seconds, selections = dict.fromkeys(sides, 0.0), {name: [] for name in sides}
        for start in range(0, count, _CASES_PER_ROUND):
            for name, side in sides.items():
                # A first request that the other side has just made would be read from the cache.
                runtime.run_completion(_SETUP, lab.request("Hello.", model="local"), len, threading.Event())
                start_time = time.perf_counter()
                selections[name] += side(cases[start : start + _CASES_PER_ROUND])
                seconds[name] += (time.perf_counter() - start_time) / count
    agreement_count = sum(
        trial_selection == reply_selection
        for trial_selection, reply_selection in zip(*selections.values(), strict=True)
    )
    correct_counts = {
        name: sum(
            selection in (case.expected or ("answer",))
            for selection, case in zip(selected, cases, strict=True)
        )
        for name, selected in selections.items()
    }
    yield format_row("A selection trial on the embedded model", seconds, "s", 4)
    yield (
        f"| The same selection as the full reply | {agreement_count} of {count} "
        f"({correct_counts[REACHLAB]} correct) "
        f"| full replies {correct_counts['full replies']} correct | {agreement_count / count:.0%} | 95% "
        f"| {'yes' if agreement_count >= 0.95 * count else '**no**'} |"
    )
