"""The process of one library: read one JSON request per line, run that round, and print its timings."""

import asyncio
import inspect
import json
import os
import sys
import time
from importlib import import_module
from importlib.util import find_spec


def main(name: str, url: str) -> None:
    responses = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Keep the library's own output out of the response stream.
    try:
        module = import_module(f"benchmarks.peer_comparison.adapters.{name}")
    except ImportError as error:
        print(json.dumps(str(error)), file=responses)
        return
    print("null", file=responses)
    use_uvloop = name != "with_reachlab" and find_spec("uvloop")
    round_functions = {}
    with asyncio.Runner(loop_factory=import_module("uvloop").new_event_loop if use_uvloop else None) as loop:
        for line in sys.stdin:
            job, tools, count, round_index = json.loads(line)
            if (job, tools) not in round_functions:
                job_name, *api = job.split(":")
                round_functions[job, tools] = getattr(module, f"prepare_{job_name}")(url, tools, *api)
            start_time, start_cpu_seconds = time.perf_counter(), time.process_time()
            correct_count = round_functions[job, tools](count, round_index)
            correct_count = loop.run(correct_count) if inspect.iscoroutine(correct_count) else correct_count
            print(
                json.dumps(
                    [time.perf_counter() - start_time, time.process_time() - start_cpu_seconds, correct_count]
                ),
                file=responses,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
