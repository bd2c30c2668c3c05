"""The scripted model, in a process of its own. The model's name in a request chooses the script."""

import asyncio
import json
import random
import sys
from collections import Counter
from functools import cache
from zlib import crc32

from benchmarks.peer_comparison.workload import ANSWER, ARGUMENTS, STEPS
from tests.support.fake_openai_server import (
    build_answer,
    build_completion,
    build_tool_call,
    get_query,
    get_tool_descriptions,
)
from tests.support.fake_provider_server import FakeProviderServer

CASE_COUNT, REPLY_SECONDS = 1000, 0.2
BASE_CORRECT_COUNT, FIXED, BROKEN = 600, 175, 75  # A 10-point gain, with a quarter of the cases changing.
request_counts: Counter[int] = Counter()


def reply_with_selection(body):
    return build_tool_call(get_query(body).rpartition(" ")[2], ARGUMENTS)


def reply_with_step(body, length=STEPS):
    step = sum(message["role"] == "tool" for message in body["messages"]) + 1
    function = {"name": "tool_0", "arguments": json.dumps(ARGUMENTS | {"days": step})}
    tool_call = {"id": f"call_{step}", "type": "function", "function": function}
    return (
        build_answer(ANSWER)
        if step == length
        else build_completion({"content": None, "tool_calls": [tool_call]}, "tool_calls")
    )


@cache
def get_correct_cases(edit: int) -> set[int]:
    """The cases that are correct after `edit`. Each edit changes different cases."""
    initially_correct, sample = range(BASE_CORRECT_COUNT), random.Random(edit).sample
    changed = (
        sample(initially_correct, BROKEN) + sample(range(BASE_CORRECT_COUNT, CASE_COUNT), FIXED)
        if edit
        else []
    )
    return set(initially_correct) ^ set(changed)


async def reply_after_edit(body):
    edit = int(get_tool_descriptions(body)["tool_0"].partition(" Edit ")[2] or 0)
    if edit:  # The first wording is measured before the clock starts.
        await asyncio.sleep(REPLY_SECONDS)
    return (
        reply_with_selection(body)
        if int(get_query(body).split()[3]) % CASE_COUNT in get_correct_cases(edit)
        else build_answer("No tool fits.")
    )


def reply_with_errors(body):
    """One selection in five is wrong, and the wording decides which."""
    checksum = crc32(f"{get_query(body)} {get_tool_descriptions(body)['tool_0']}".encode())
    return (
        reply_with_selection(body)
        if checksum % 5
        else build_tool_call(f"tool_{checksum % len(body['tools'])}", ARGUMENTS)
    )


def route_request(body):
    request_counts[len(body.get("tools", ()))] += 1
    script, _, length = body["model"].partition("-")
    scripts = {
        "pick": reply_with_selection,
        "steps": reply_with_step,
        "edited": reply_after_edit,
        "erring": reply_with_errors,
    }
    return reply_with_step(body, int(length)) if length else scripts[script](body)


if __name__ == "__main__":
    with FakeProviderServer(route_request, record=False) as server:
        print(json.dumps(server.url), flush=True)
        for _ in sys.stdin:  # Each line asks how many requests have come, by the number of tools in them.
            counts_json = json.dumps(request_counts)
            request_counts.clear()  # Before the answer, which starts the next round.
            print(counts_json, flush=True)
