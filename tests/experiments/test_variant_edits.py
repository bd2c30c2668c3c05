"""Saving under an existing name, and loading a file again, lose no edit of a stored variant."""

from pathlib import Path

import pytest

from tests.support.fake_openai_server import (
    FakeOpenAIServer,
    build_tool_call,
    get_query,
    get_tool_descriptions,
)

SPEC = "tools: {rain: Old., rate: Old.}\nvariants:\n  precise: {rain: From the file.}\n"
CASES = [
    {"query": f"{topic} number {index}", "expected": name}
    for name, topic in (("rain", "Umbrella"), ("rate", "Dollar"))
    for index in range(24)
]


@pytest.fixture(autouse=True)
def _load_spec(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("spec.yaml").write_text(SPEC)
    lab.load("spec.yaml")


def get_descriptions(variant):
    return {name: override.description for name, override in variant.tools.items()}


def save_edit(lab, descriptions, start="base"):
    workbench = lab.workbench(CASES, "openai:m", variant=start)
    workbench.edit_descriptions(descriptions)
    workbench.save_draft("precise")
    return workbench


def test_keeping_a_draft_keeps_the_other_changes(lab):
    lab.variant("precise", {"rain": "Stored.", "rate": {"name": "fx"}}, system="Be brief.")
    save_edit(lab, {"rate": "Edited."})
    variant = lab.variant("precise")
    assert get_descriptions(variant) == {"rain": "Stored.", "rate": "Edited."}
    assert (variant.tools["rate"].name, variant.system) == ("fx", "Be brief.")


def test_keeping_a_draft_keeps_a_change_stored_since_it_started(lab):
    workbench = lab.workbench(CASES, "openai:m", variant="precise")
    lab.variant("precise", {"rain": "Stored later."})
    workbench.edit_descriptions({"rate": "Edited."})
    assert get_descriptions(workbench.save_draft("precise")) == {"rain": "Stored later.", "rate": "Edited."}


def test_keeping_an_earlier_revision_undoes_the_later_one(lab):
    workbench = save_edit(lab, {"rate": "Edited."}, "precise")
    workbench.restore_version("precise, revision 1")
    assert get_descriptions(workbench.save_draft("precise")) == {"rain": "From the file."}


def test_accept_keeps_the_other_changes_and_says_so(lab):
    def select_by_keyword(body):
        is_described = "dollar" in get_tool_descriptions(body)["rate"].lower()
        return build_tool_call("rate" if is_described and "Dollar" in get_query(body) else "rain")

    lab.variant("precise", {"rain": {"name": "weather"}}, system="Be brief.")
    with FakeOpenAIServer(select_by_keyword) as server:
        improvement = lab.improve(CASES, server.create_model(), writer=False, orders=1)
    variant = improvement.accept("precise")
    assert (variant.tools["rain"].name, variant.system) == ("weather", "Be brief.")
    assert variant.tools["rate"] == improvement.variant.tools["rate"]
    assert "keeps its earlier changes to rain, system" in repr(improvement)


@pytest.mark.parametrize("text", [SPEC, SPEC.replace("rate: Old.", "rate: New.")])
def test_loading_an_unchanged_definition_keeps_an_edit(lab, text):
    save_edit(lab, {"rain": "Edited."})
    Path("spec.yaml").write_text(text)
    with pytest.warns(UserWarning, match="keeps its saved edits.*revert precise 1"):
        lab.load("spec.yaml")
    assert get_descriptions(lab.variant("precise")) == {"rain": "Edited."}


def test_loading_a_changed_definition_replaces_an_edit_and_says_so(lab):
    save_edit(lab, {"rain": "Edited."})
    Path("spec.yaml").write_text(SPEC.replace("From the file", "Changed"))
    with pytest.warns(UserWarning, match="replaces its saved edits"):
        lab.load("spec.yaml")
    Path("spec.yaml").write_text(SPEC)
    lab.load("spec.yaml")
    descriptions = [revision.variant.tools["rain"].description for revision in lab.history("precise")]
    assert descriptions == ["From the file.", "Edited.", "Changed.", "From the file."]


def test_loading_a_cell_or_a_removed_variant_restores_the_definition(lab):
    save_edit(lab, {"rain": "Edited."})
    lab.load(text=SPEC)
    assert get_descriptions(lab.variant("precise")) == {"rain": "From the file."}
    lab.remove_variant("precise")
    lab.load("spec.yaml")
    assert "precise" in lab.variants()
