"""The reports of a merge whose label map expects arguments that the cases do not."""

from tests.support.fake_openai_server import FakeOpenAIServer, build_tool_call, get_tool_descriptions
from tests.support.star_tools import MERGE, TOOLS


def generate_reply(body):
    is_merged = "set_star" in get_tool_descriptions(body)
    return build_tool_call("set_star", starred=True) if is_merged else build_tool_call("unstar")


def test_wrong_arguments_are_reported_with_the_mapped_arguments(lab):
    lab.load(TOOLS)
    label_map = {"star": "set_star", "unstar": {"tool": "set_star", "arguments": {"starred": False}}}
    lab.variant("merged", **MERGE | {"label_map": label_map})
    with FakeOpenAIServer(generate_reply) as server:
        cases = [{"query": "Unstar it.", "expected": "unstar"}]
        comparison = lab.compare(cases, "merged", server.create_model(), scorer="arguments")
    assert comparison.failures["expected_arguments"].tolist() == ['[{"starred": false}]']
    assert comparison.changes[["before", "after"]].to_numpy().tolist() == [
        ["unstar", "set_star (wrong arguments)"]
    ]
