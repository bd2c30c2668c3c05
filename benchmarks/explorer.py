"""Time the explorer in Chromium, on the HTML report of a large comparison with scripted replies.

python -m benchmarks.explorer [--tools 200] [--cases 5000] [--variants 5]
"""

import argparse
import json
import shutil
import statistics
import tempfile
import time
import zlib
from collections import defaultdict
from pathlib import Path

import reachlab as rl
from tests.support.browser import launch_browser, open_page

_REPEAT_COUNT = 5
# A task that is queued in an animation frame runs after that frame is painted.
_NEXT_PAINT = "await new Promise(resolve => requestAnimationFrame(() => setTimeout(resolve)))"
_ACTIONS = {
    "Open a case": ".rl-grid tbody tr:nth-child(3) td:last-child",
    "Sort by request": ".rl-grid th:nth-child(2) button",
    "Filter by a confusion": ".rl-confusions button",
    "Filter by failing": "button[value=Failing]",
    "Filter by broken": "button[value=Broken]",
    "Show all": "button[value=All]",
}
_INPUTS = {"Search": ("[type=search]", "region 1"), "Filter by tool": ("[aria-label=Tool]", "get_report_0")}


class _ScriptedBackend:
    """Misses about one case in five, and other cases under each variant."""

    name = "scripted"

    def __init__(self, tool_names: list[str]) -> None:
        self._tool_names = tool_names

    async def complete_chat(self, request, on_text):
        index = int(request["messages"][-1]["content"].split()[0])
        miss_offset = max(0, zlib.crc32(json.dumps(request["messages"]).encode()) % 15 - 11)
        name = self._tool_names[(index + miss_offset) % len(self._tool_names)]
        function = {"name": name, "arguments": json.dumps({"region": index % 97})}
        return {
            "role": "assistant",
            "tool_calls": [{"id": "call_1", "type": "function", "function": function}],
        }


def write_report(path: Path, tool_count: int, case_count: int, variant_count: int) -> float:
    """Run the comparison and write its report to `path`. Return the seconds that `to_html` took."""
    names = [f"get_report_{index}" for index in range(tool_count)]
    cases = [
        {
            "query": f"{index} Please fetch the latest report for region {index % 97}, with its totals.",
            "expected": names[index % tool_count],
            "arguments": {"region": index % 97},
        }
        for index in range(case_count)
    ]
    with rl.Lab(path.parent / "lab") as lab:
        lab.load({name: f"Get the report {name} for one region and period. " * 4 for name in names})
        for number in range(1, variant_count):
            lab.variant(f"v{number}", {name: f"Fetch {name}." for name in names[::5]}, system=str(number))
        comparison = lab.compare(cases, model=rl.Model(backend=_ScriptedBackend(names)), progress=False)
        start_time = time.perf_counter()
        comparison.to_html(path)
        return time.perf_counter() - start_time


def measure_page(page, path: Path) -> dict[str, float]:
    """Return the milliseconds from the navigation, and from each action, to the next painted frame."""
    page.goto(path.as_uri())
    timings = {"Open": page.evaluate(f"async () => {{ {_NEXT_PAINT}; return performance.now() }}")}
    for name, (selector, value) in (
        {name: (selector, None) for name, selector in _ACTIONS.items()} | _INPUTS
    ).items():
        timings[name] = page.locator(selector).first.evaluate(
            f"""async (control, value) => {{
                const startTime = performance.now();
                if (value === null) control.click();
                else {{
                    control.value = value;
                    for (const type of ["input", "change"]) control.dispatchEvent(new Event(type));
                }}
                {_NEXT_PAINT};
                return performance.now() - startTime;
            }}""",
            value,
        )
    return timings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=int, default=200)
    parser.add_argument("--cases", type=int, default=5000)
    parser.add_argument("--variants", type=int, default=5, help="The number of variants, including base.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "report.html"
        seconds = write_report(path, options.tools, options.cases, options.variants)
        print(f"to_html wrote {path.stat().st_size / 1e6:.1f} MB in {seconds:.1f} s.")
        samples = defaultdict(list)
        with launch_browser(shutil.which("chromium")) as browser:
            for _ in range(_REPEAT_COUNT):
                with open_page(browser) as page:
                    for name, milliseconds in measure_page(page, path).items():
                        samples[name].append(milliseconds)
    for name, values in samples.items():
        print(f"{name:24}median {statistics.median(values):5.0f} ms, maximum {max(values):5.0f} ms")
    print("Targets: 1,000 ms to open, and 100 ms for each action.")


if __name__ == "__main__":
    main()
