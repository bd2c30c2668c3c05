"""Cases whose queries script the fake server's selection under the baseline and under a variant."""

from itertools import count

from tests.support.fake_openai_server import (
    build_answer,
    build_completion,
    build_tool_call,
    get_query,
    get_tool_descriptions,
)

_query_ids = count()


def build_scripted_cases(case_count, expected, baseline=None, variant=None, *, text="", **fields):
    """Build cases that select `baseline`, or `variant` if a description contains "NEW".

    A selection is a tool's name, `NAME:CITY` to pass an argument, `none`, or `error` for a provider failure.
    Each defaults to the one before it.
    """
    baseline = baseline or expected
    return [
        {
            "query": f"{baseline} {variant or baseline} q{next(_query_ids)} {text}".strip(),
            "expected": expected,
        }
        | fields
        for _ in range(case_count)
    ]


def select_by_script(body):
    """Reply as the query scripts. A model named `blind` ignores the variant, and `reversed` swaps the two."""
    query = get_query(body)
    is_variant = any("NEW" in description for description in get_tool_descriptions(body).values())
    index = {"blind": 0, "reversed": not is_variant}.get(body["model"], is_variant)
    name, _, city = query.split()[index].partition(":")
    if name == "error" or body["model"] == "offline":
        return build_completion({"content": ""}, "content_filter")
    if name == "none":
        reply = build_answer(f"No tool fits: {query}")
    else:
        reply = build_tool_call(name, {"city": city} if city else {})
    reply["choices"][0]["message"]["reasoning_content"] = f"Thinking about {query}"
    return reply
