"""Sampling units and label conflicts. A fake server replaces the model."""

import openpyxl
import pytest

import reachlab as rl
from tests.support.fake_openai_server import FakeOpenAIServer, build_tool_call


@pytest.fixture(scope="module")
def server():
    with FakeOpenAIServer(build_tool_call("a")) as server:
        yield server


@pytest.fixture
def compare_cases(lab, server):
    lab.load({"a": "Tool A.", "b": "Tool B."})

    def compare_cases(*cases):
        rows = [{"query": case} if isinstance(case, str) else case for case in cases]
        return lab.compare([{"expected": "a"} | row for row in rows], model=server.create_model())

    return compare_cases


@pytest.mark.parametrize(
    "spellings",
    [
        [
            "What's item 5?",
            "whats item 5",
            "WHAT’S  ITEM 5 !",
            "“What's item-5…”",
            "Ｗｈａｔ＇ｓ　ｉｔｅｍ ５？",
        ],
        ["北京天气怎么样？", "北京 天气，怎么样。", "「北京」天气怎么样"],
        ["Compute 2+3.", "compute 2 + 3", "compute: (2+3)"],
        ["2-3", "2 - 3", "2\N{MINUS SIGN}3", "2\N{EN DASH}3"],
        ["¿Dónde está?", "DO\N{COMBINING ACUTE ACCENT}NDE\N{NO-BREAK SPACE}ESTÁ", "dónde\u200b está"],
        ["Straße", "STRASSE"],
        ["Send an e-mail, now", "send an email - now", "Send an **email** `now`"],
        ["Add 1, 2", "add 1,2", "add 1 2"],
        ["Pay $1,000.", "pay $ 1000"],
    ],
    ids=lambda spellings: ascii(spellings[0]),
)
def test_spellings_of_one_request_are_one_unit(compare_cases, spellings):
    assert f"{len(spellings)} cases make 1 unit." in repr(compare_cases(*spellings))


def test_meaningful_punctuation_separates_units(compare_cases):
    queries = [
        *("2+3", "2-3", "2*3", "2/3", "2^3", "23", "2 3", "2.3", "2:3", "5", "-5", ".5", "5%", "$5", "-$5"),
        *("C", "C++", "C#", "(2+3)*4", "2+3*4", "9-(2+3)", "9-2+3", "a<b", "a>b", "a=b", "a!=b"),
        *("7²", "72", "温度-5度", "温度5度", "?", "!", "👍", "👎", "का", "कि"),
    ]
    units = compare_cases(*queries).plan.units
    assert [query for query, unit in zip(queries, units, strict=True) if units.count(unit) > 1] == []


def build_history(call_id, arguments, result="Found."):
    tool_call = {"id": call_id, "type": "function", "function": {"name": "a", "arguments": arguments}}
    return [
        {"role": "user", "content": "Find it.", "id": call_id},
        {"role": "assistant", "content": None, "tool_calls": [tool_call]},
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]


def test_units_ignore_ids_and_system_messages_but_not_history(compare_cases):
    system = {"role": "system", "content": "Be brief."}
    result = compare_cases(
        {"query": "Again", "messages": build_history("1", '{"x": 1, "y": 2}')},
        {"query": "Again", "messages": [system, *build_history("2", '{"y":2,"x":1}')], "id": "new"},
        {"query": "Again", "messages": build_history("1", '{"x": 1, "y": 2}', "Missing.")},
    )
    assert "3 cases make 2 units." in repr(result)


def test_group_names_are_normalized_and_placeholders_are_no_group(lab, compare_cases, server):
    groups = ["Rain", "rain ", "RAIN.", *["n/a", "N/A", "NA", "#N/A", "n.a.", "-", "None", "null"] * 2]
    cases = [rl.Case(query=f"q{index}", expected=["a"], group=group) for index, group in enumerate(groups)]
    assert "19 cases make 17 units." in repr(lab.compare(cases, model=server.create_model()))
    assert rl.read_cases([{"query": "q", "expected": "a", "group": "N/A"}])[0].group is None


def test_merged_excel_cells_apply_to_all_their_rows(tmp_path):
    workbook = openpyxl.Workbook()
    rows = [
        ["Title"],
        ["query", "expected", "group"],
        ["q1", "a", "rain"],
        ["q2"],
        [],
        ["q3", "b"],
        ["q4", "b"],
    ]
    for row in rows:
        workbook.active.append(row)
    for merged_range in ("A1:C1", "C3:C6", "B3:B4"):
        workbook.active.merge_cells(merged_range)
    workbook.save(tmp_path / "cases.xlsx")
    assert [(case.expected[0], case.group) for case in rl.read_cases(tmp_path / "cases.xlsx")] == [
        *(("a", "rain"), ("a", "rain"), ("b", "rain"), ("b", None))
    ]


def test_conflicting_labels_are_reported_with_their_locations(compare_cases):
    other_system = [{"role": "system", "content": "Always use b."}]
    result = compare_cases(
        "Rain?",
        {"query": "rain", "expected": "b"},
        "Sun?",
        {"query": "Sun?", "expected": "b", "messages": other_system},
    )
    (note,) = [note for note in result.to_dict()["notes"] if "conflicting labels" in note]
    assert note.endswith("item 1 expects a but the cases, item 2 expects b.")
