"""The workbench's state, without its widget."""

import pytest

import reachlab as rl
from reachlab.core.background_loop import run_blocking
from reachlab.experiments.optimization.draft_edits import DraftText, list_original_texts
from tests.support.fake_openai_server import FakeOpenAIServer
from tests.support.scripted_selection import build_scripted_cases, select_by_script

SCHEMA = {"properties": {"q": {"description": "Text."}, "area": {"properties": {"city": {}}}}}
CASES = build_scripted_cases(40, "air", "weather", "air")


@pytest.fixture
def workbench(lab):
    lab.load([{"name": "air", "description": "Air.", "input_schema": SCHEMA}, {"name": "weather"}])
    with FakeOpenAIServer(select_by_script, record=False) as server:
        yield lab.workbench(CASES, server.create_model(), progress=False)


def explore_description(workbench, description):
    workbench.edit_descriptions({"air": description})
    return run_blocking(workbench.explore_variant(workbench.prepare_draft()))


def test_every_text_is_editable_and_its_original_removes_the_override(lab, workbench):
    originals = list(list_original_texts(lab.tools()[0], workbench.draft))
    workbench.edit_texts(text._replace(text=f"{text.text}2") for text in originals)
    tool = workbench.draft.apply_to_tool(lab.tools()[0])
    assert (tool.name, tool.description) == ("air2", "Air.2")
    assert tool.parameters == {
        "q2": {"description": "Text.2"},
        "area2": {"properties": {"city2": {"description": "2"}}, "description": "2"},
    }
    workbench.edit_texts(originals)
    assert workbench.prepare_draft().name == "base"


def test_invalid_draft_is_kept_and_reported_when_run(workbench):
    explore_description(workbench, "NEW air.")
    workbench.edit_texts([DraftText("air", "rename_parameters", "q", "area")])
    evaluated_html, unevaluated_html = workbench._repr_html_().split("has not been run")
    assert "NEW" in evaluated_html and "area" in unevaluated_html and "NEW" not in unevaluated_html
    with pytest.raises(rl.InputError, match="would both be named 'area'"):
        explore_description(workbench, "NEW air.")


def test_latest_edit_is_compared_with_previous_edit_on_the_same_tools(lab, workbench):
    explore_description(workbench, "NEW air.")
    assert "Against" not in repr(workbench)
    for _ in range(2):
        explore_description(workbench, "Other air.")
        assert "Against edit 1: 0 fixed, 20 broken." in repr(workbench)
    lab.load({"weather": "NEW weather."})
    assert explore_description(workbench, "Third air.").summary["accuracy"].tolist() == [1, 1]
    assert "Against" not in repr(workbench)
    lab.remove("air")
    with pytest.raises(rl.InputError, match="air"):
        workbench.prepare_draft()
