"""Time the import of a large OTLP JSON file, made from copies of one recorded trace.

python -m benchmarks.trace_import [--spans 100000] [--trace otel_pydantic_ai] [--one-batch]
"""

import argparse
import json
import re
import resource
import sys
import tempfile
import time
from itertools import batched
from pathlib import Path

import reachlab as rl

_TRACE_DIRECTORY = Path(__file__).resolve().parent.parent / "tests/sources/conversations/traces"
_TRACES_PER_BATCH = 100


def write_traces(path: Path, trace_name: str, span_count: int, *, is_one_batch: bool) -> int:
    """Write at least `span_count` spans. Each trace has its own ids and request. Return the trace count."""
    (resource_spans,) = json.loads((_TRACE_DIRECTORY / f"{trace_name}.json").read_text())["resourceSpans"]
    spans = [span for scope in resource_spans["scopeSpans"] for span in scope["spans"]]
    template = json.dumps(spans, separators=(",", ":"))[1:-1]
    template = re.sub(r'(?<="traceId":")\w{8}|(?<=call_[ab][12])|(?<=arcel 7)', "<index>", template)
    trace_count = -(-span_count // len(spans))
    with path.open("w") as file:
        for batch in batched(
            range(trace_count), trace_count if is_one_batch else _TRACES_PER_BATCH, strict=False
        ):
            file.write('{"resourceSpans":[{"scopeSpans":[{"spans":[')
            for index in batch:
                file.write("," * (index != batch[0]) + template.replace("<index>", f"{index:08}"))
            file.write("]}]}]}\n")
    return trace_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=100_000)
    parser.add_argument("--trace", default="otel_pydantic_ai", help="An OTLP file among the tests' traces.")
    parser.add_argument("--one-batch", action="store_true", help="Write one JSON value, not JSON Lines.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, rl.Lab(Path(directory) / "lab") as lab:
        path = Path(directory) / "spans.json"
        trace_count = write_traces(path, options.trace, options.spans, is_one_batch=options.one_batch)
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        summary = lab.import_log(path)
        seconds, cpu_seconds = time.perf_counter() - start_time, time.process_time() - start_cpu_time
        if (summary.calls, summary.answers) != (2 * trace_count, trace_count):
            raise RuntimeError(f"Expected 2 calls and 1 answer in each of {trace_count} traces. {summary}")
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
            1 if sys.platform == "darwin" else 1024
        )
        print(summary)
        print(
            f"{options.spans:,} spans, {path.stat().st_size / 1e6:,.0f} MB: {seconds:.1f} s "
            f"({cpu_seconds:.1f} s of CPU time), peak memory {peak_bytes / 1e6:,.0f} MB. "
            "Target for 100,000 spans: 30 s and 1,000 MB."
        )


if __name__ == "__main__":
    main()
