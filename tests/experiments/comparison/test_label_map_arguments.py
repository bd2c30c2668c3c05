"""A label map whose entries expect arguments, with cases that expect none themselves."""

import json

import pytest

from tests.support.fake_openai_server import FakeOpenAIServer, build_tool_call
from tests.support.star_tools import MERGE, SET_STAR, TOOLS

LABEL_MAP = {
    "star": {"tool": "set_star", "arguments": {"starred": True}},
    "unstar": {"tool": "set_star", "arguments": {"starred": False}},
}
CASES = [{"query": "Star it.", "expected": "star"}, {"query": "Unstar it.", "expected": "unstar"}]


def compare_arguments(lab, variant):
    with FakeOpenAIServer(build_tool_call("set_star", starred=True)) as server:
        return lab.compare(CASES, variant, server.create_model(), scorer="arguments")


@pytest.mark.parametrize(("label_map", "accuracy"), [(LABEL_MAP, 0.5), (MERGE["label_map"], 1)])
def test_report_says_whether_arguments_were_scored(lab, label_map, accuracy):
    lab.load(TOOLS)
    lab.variant("merged", **MERGE | {"label_map": label_map})
    comparison = compare_arguments(lab, "merged")
    assert comparison.summary["accuracy"].tolist() == [0, accuracy]
    assert ("No case has expected arguments" in repr(comparison)) == (accuracy == 1)


@pytest.mark.parametrize("document", [LABEL_MAP, {"label_map": LABEL_MAP}, MERGE | {"label_map": LABEL_MAP}])
def test_label_map_is_read_from_its_own_file_or_a_variant_definition(lab, tmp_path, document):
    lab.load(TOOLS)
    (path := tmp_path / "labels.json").write_text(json.dumps(document))
    comparison = compare_arguments(lab, lab.wording([TOOLS[2], SET_STAR], label_map=path))
    assert comparison.summary["accuracy"].tolist() == [0, 0.5]
