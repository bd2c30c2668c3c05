import csv
import json
import subprocess
import sys

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reachlab as rl
from reachlab.sources.cases.writer import write_cases

EXPECTED_CASES = [("Rain, or smog?", ("weather", "air"), "007"), ("NA", (), None)]


def summarize_cases(cases):
    return [(case.query, case.expected, case.group) for case in cases]


@pytest.fixture
def read_case_file(tmp_path):
    def read_case_file(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return rl.read_cases(tmp_path / name)

    return read_case_file


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'query,expected,group\n"Rain, or smog?",weather;air,007\nNA,none,\n'),
        (
            "a.csv",
            "\ufeffMy cases\r\n\r\n;Query ;Tool;GROUP;x\r\n"
            ';Rain, or smog?;"weather; air";007\r\n;NA;None\r\n;;',
        ),
        ("a.tsv", "prompt\tExpected tool\tgroup\nRain, or smog?\t['weather', 'air']\t007\nNA\tnone\n"),
        (
            "a.yaml",
            "cases:\n- {query: 'Rain, or smog?', expected: [weather, air], group: 007}\n"
            "- {query: NA, expected: []}",
        ),
        (
            "a.jsonl",
            '{"query": "Rain, or smog?", "expected": "weather;air", "group": "007"}\n\n'
            '{"query": "NA", "expected": [], "forbidden": NaN}',
        ),
        (
            "a.json",
            '{"query": {"0": "Rain, or smog?", "1": "NA"}, "expected": {"0": "weather；air", "1": "none"},'
            ' "group": {"0": "007", "1": null}}',
        ),
    ],
)
def test_every_format_parses_to_identical_cases(read_case_file, name, text):
    assert summarize_cases(read_case_file(name, text)) == EXPECTED_CASES


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", "- expected: track\n  query: Where is order #123?", "line 2: YAML drops the text"),
        ("a.yaml", "- {query: Hi, expected: a, forbiden: [b]}", "Did you mean 'forbidden'"),
        ("a.tsv", 'query\texpected\targs\nHi\ta\t{"n": 1, "n": 2}', "row 2: the key 'n' is given twice"),
        ("a.json", '{"query": ["Hi", "Ho"], "expected": ["a"]}', "one value for each case"),
    ],
)
def test_input_that_would_silently_change_scores_is_rejected(read_case_file, name, text, message):
    with pytest.raises(rl.InputError, match=message):
        read_case_file(name, text)


def test_excel_cells_are_read_as_displayed(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    worksheet = workbook.create_sheet("Cases")
    for row in (
        ["A title"],
        ["query", "expected", "group"],
        ["Rain, or smog?", "weather;air", 7],
        ["NA", "none"],
    ):
        worksheet.append(row)
    worksheet["C3"].number_format = "000"
    workbook.save(tmp_path / "a.xlsx")
    cases = rl.read_cases(tmp_path / "a.xlsx")
    assert summarize_cases(cases) == EXPECTED_CASES
    assert cases[1].place.endswith("sheet 'Cases', row 4")
    workbook.copy_worksheet(worksheet)
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(rl.InputError, match="Choose one"):
        rl.read_cases(tmp_path / "a.xlsx")
    assert summarize_cases(rl.read_cases(tmp_path / "a.xlsx", sheet="Cases")) == EXPECTED_CASES


def test_data_frames_and_lists_parse_to_identical_cases():
    rows = [
        {"query": "Rain, or smog?", "expected": ["weather", "air"], "group": "007"},
        {"query": "NA", "expected": "none"},
    ]
    assert (
        summarize_cases(rl.read_cases(pd.DataFrame(rows)))
        == summarize_cases(rl.read_cases(rl.read_cases(rows)))
        == EXPECTED_CASES
    )
    with pytest.raises(rl.InputError, match="index 1: 'expected' is empty"):
        rl.read_cases(pd.DataFrame({"query": ["a", "b"], "expected": ["t", None]}))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "query,expected\na,t\n\nb, \n", "row 4: 'expected' is empty"),
        ("a.csv", 'query,expected\n"a\nb",t\nc\n', r"row 3 \(line 4\): 'expected' is empty"),
        ("a.csv", "query,expected\nRain, or smog?,t\n", "row 2: there are 3 cells under 2 headings"),
        ("a.csv", "query;expected\nRain?;a;b\n", "row 2: there are 3 cells"),
        ("a.csv", 'query,expected\n"a,t\nb,t\n', "row 2: a quotation mark"),
        ("a.csv", "query,expcted\na,t\n", "'expected' is not among 'query', 'expcted'"),
        ("a.csv", "query,expected,Expected\na,t,u\n", "both 'expected' and 'Expected'"),
        ("a.csv", "query,expected\n,t\n", "'query' is empty"),
        ("a.csv", "query,expected\na,t;none\n", "both none and a tool"),
        ("a.csv", "query,expected,arguments\na,t,city=Oslo\n", "row 2: 'arguments' should be JSON"),
        ("a.yaml", "- {query: a, expected: t;u, arguments: {x: 1}}", "2 calls but 'arguments' has 1"),
        ("a.yaml", "- query: a\n  expected: t\n- query: b\n  expected:\n", "line 3: 'expected' is empty"),
        (
            "a.json",
            '[\n{"query": "a", "expected": "t"},\n{"query": "b", "expected": null}]',
            "line 3: 'expected'",
        ),
        ("a.csv", "\n", "is empty"),
        ("a.csv", "```csv\nquery,expected\na,t\nb,\n```\n", "row 4: 'expected' is empty"),
        ("a.xlsx", "query,expected", "cannot be read as an Excel workbook"),
    ],
)
def test_invalid_row_error_names_its_location(read_case_file, name, text, message):
    with pytest.raises(rl.InputError, match=message):
        read_case_file(name, text)


def test_non_utf8_file_requires_explicit_encoding(tmp_path):
    (tmp_path / "a.csv").write_text("query,expected\nZürich,t", encoding="cp1252")
    with pytest.raises(rl.InputError, match="line 2: this is not UTF-8"):
        rl.read_cases(tmp_path / "a.csv")
    assert rl.read_cases(tmp_path / "a.csv", encoding="cp1252")[0].query == "Zürich"


def test_query_and_history_merge_into_one_conversation():
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    conversation = [*history, {"role": "user", "content": "Rain?"}]
    for fields in (
        {"query": "Rain?", "messages": history},
        {"messages": conversation},
        {"query": "Rain?", "messages": conversation},
    ):
        (case,) = rl.read_cases([fields | {"expected": "weather"}])
        assert (case.query, case.conversation) == ("Rain?", conversation)


def test_ambiguous_yaml_numeral_matches_string_or_number(read_case_file):
    (case,) = read_case_file("a.yaml", "- {query: a, expected: t, arguments: {v: 1.10, n: 2, c: no}}")
    assert case.arguments == ({"v": {"$any": ["1.10", 1.1]}, "n": 2, "c": "no"},)


def test_bfcl_questions_and_answers_convert_to_cases(read_case_file, tmp_path):
    types = {
        "m": {"type": "HashMap"},
        "l": {"type": "ArrayList", "items": {"type": "long"}},
        "a": {"type": "any"},
    }
    function = {
        "name": "Shop.buy",
        "description": "Buy.",
        "parameters": {"type": "dict", "properties": types},
    }
    question = {"question": [[{"role": "user", "content": "Buy"}]], "function": [function]}
    text = "\n".join(
        json.dumps({"id": question_id} | question) for question_id in ("java_0", "irrelevance_0")
    )
    with pytest.raises(rl.InputError, match="answers are missing"):
        read_case_file("q.json", text)
    calls = [{"Shop.buy": {"m": [{"k": [1, 2], "o": ["", 3]}]}}, {"Shop.buy": {"l": [[1, 2]]}}]
    (tmp_path / "possible_answer").mkdir()
    (tmp_path / "possible_answer/q.json").write_text(json.dumps({"id": "java_0", "ground_truth": calls}))
    first, second = read_case_file("q.json", text)
    assert (first.expected, second.expected) == (("Shop.buy", "Shop.buy"), ())
    assert first.arguments == (
        {"m": {"k": {"$any": [1, 2]}, "o": {"$any": ["", 3], "$optional": True}}},
        {"l": [1, 2]},
    )
    assert first.tools[0] is second.tools[0]
    assert first.tools[0].parameters == {
        "m": {"type": "object"},
        "l": {"type": "array", "items": {"type": "integer"}},
        "a": {},
    }


@pytest.mark.filterwarnings("error::UserWarning")
def test_public_datasets_load_completely(shared_directory):
    cases = [case for path in shared_directory.glob("data/bfcl/*.json") for case in rl.read_cases(path)]
    assert (len(cases), sum(not case.expected for case in cases)) == (1032, 250)
    assert all(set(case.expected) <= {tool.name for tool in case.tools} for case in cases)
    assert len(rl.read_cases(shared_directory / "data/metatool/all_clean_data.csv")) == 9000


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "json", "yaml"])
@given(query=st.text().filter(str.strip) | st.sampled_from(["=1+1", "'=1", " -3", "007", "a\r\nb", "no"]))
def test_written_cases_round_trip(tmp_path_factory, suffix, query):
    messages = ({"role": "system", "content": "Be brief."}, {"role": "user", "content": query})
    cases = [
        rl.Case(query=query, expected=(), group="007", tools=()),
        rl.Case(
            query=query, expected=("a;b", "c"), arguments=({"x": 1e-7, "y": "1.10"}, None), messages=messages
        ),
        rl.Case(
            query="q",
            expected=("@t",),
            arguments=({},),
            id="-1",
            tools=(rl.Tool(name="@t", description="no"),),
        ),
    ]
    path = write_cases(cases, tmp_path_factory.getbasetemp() / f"cases.{suffix}", labelled_by="model")
    assert [case.model_copy(update={"place": ""}) for case in rl.read_cases(path)] == cases


def test_written_cells_escape_formulas(tmp_path):
    cases = [rl.Case(query=query, expected=()) for query in ("=1+1", "\t@SUM(1)")]
    with write_cases(cases, tmp_path / "a.csv", labelled_by="model").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [(row["query"], row["labelled_by"]) for row in rows] == [("'=1+1", "model"), ("'@SUM(1)", "model")]


def test_reading_csv_does_not_import_pandas(tmp_path):
    (tmp_path / "a.csv").write_text("query,expected\na,t")
    code = "import sys, reachlab; reachlab.read_cases('a.csv'); assert 'pandas' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_header_aliases_are_recognized(read_case_file):
    (case,) = read_case_file("a.csv", "User Request;Expected Tool ;Notes;\nHello;greet;;\n")
    assert (case.query, case.expected) == ("Hello", ("greet",))
    with pytest.raises(rl.InputError, match="Rename the column of requests to 'query'"):
        read_case_file("a.csv", "What they said,expected\nHello,greet\n")
