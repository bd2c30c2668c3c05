"""The explorer, in the HTML report and in a notebook's HTML, in a browser without a server."""

import json
import re

import pytest
from playwright.sync_api import expect

import reachlab as rl
from tests.support.scripted_selection import build_scripted_cases

MARKUP = "</script><!--<img src=x onerror=alert(1)>"
LARGE_INTEGER = 2**70 + 1
CASES = [
    *build_scripted_cases(40, "weather"),
    *build_scripted_cases(6, "air", "weather", "air"),
    *build_scripted_cases(2, "rate", "rate", "none", text=f"{MARKUP}\u202e"),
    *build_scripted_cases(1, "weather", "weather:Rome", arguments={"city": "Oslo", "id": LARGE_INTEGER}),
    *build_scripted_cases(1, "air", "error", group="outage"),
]


def read_payload(html):
    return json.loads(re.search('<script type="application/json">(.*?)</script>', html)[1])


def list_case_indexes(page):
    return list(map(int, page.locator(".rl-grid tbody td:first-child").all_inner_texts()))


@pytest.fixture
def comparison(lab, model):
    return lab.compare(CASES, model=model)


@pytest.fixture
def report(comparison, page, tmp_path):
    comparison.to_html(tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    return page


def test_payload_has_no_held_out_case_until_exposure(lab, model, comparison):
    html = comparison._repr_html_()
    working_ids = {re.search(r"q\d+", case.query)[0] for case in lab.study(CASES, model).working}
    payload = read_payload(html)
    assert set(re.findall(r"\bq\d+\b", json.dumps(payload))) == working_ids
    assert payload["omittedCount"] == 50 - len(working_ids) > 0
    assert {len(column["cells"]) for column in payload["columns"]} == {len(working_ids)}
    assert "<script" not in lab.confirm(CASES, "new", model)._repr_html_()
    assert len(read_payload(comparison.expose_cases()._repr_html_())["cases"]) == 50


@pytest.mark.browser
def test_filters_and_sorting(report):
    assert list_case_indexes(report)[:8] == [46, 47, *range(40, 46)]
    expect(report.get_by_text("Most frequent confusions")).to_have_count(0)
    for name, expected in {"Broken 2": [46, 47], "Fixed 6": [*range(40, 46)]}.items():
        report.get_by_role("button", name=name).click()
        assert list_case_indexes(report) == expected
    report.get_by_role("button", name="Failing 8").click()
    confusions = report.get_by_role("toolbar").get_by_role("button")
    expect(confusions).to_have_text(["6 air → weather", "2 rate → none"])
    confusions.last.dblclick()
    assert list_case_indexes(report) == [46, 47]
    report.get_by_label("Variant").select_option("base")
    assert list_case_indexes(report) == [*range(40, 46)]

    report.get_by_role("button", name="All 50").click()
    report.get_by_label("Tool").select_option("rate")
    assert list_case_indexes(report) == [46, 47]
    report.get_by_label("Tool").select_option("")
    report.get_by_label("Search cases").fill("ROME weather")
    assert list_case_indexes(report) == [48]
    report.get_by_label("Search cases").fill("absent")
    expect(report.get_by_text("0 of 50 cases")).to_be_visible()
    report.get_by_label("Search cases").fill("")
    report.get_by_role("button", name="new", exact=True).click()
    assert list_case_indexes(report)[:3] == [46, 47, 0]
    for _ in range(2):
        report.get_by_role("button", name="#").click()
    report.locator(".rl-grid tbody tr").last.scroll_into_view_if_needed()
    expect(report.locator(".rl-grid tbody tr")).to_have_count(50)
    assert list_case_indexes(report) == [*range(49, -1, -1)]


@pytest.mark.browser
def test_detail_has_reply_arguments_and_description_diffs(report):
    detail = report.get_by_role("region", name="Selected case")
    expect(detail).to_contain_text("Reply under new: no call")
    expect(detail).to_contain_text(f"{MARKUP}\\u202e")
    expect(report.locator("img:not(.rl-plot)")).to_have_count(0)

    report.get_by_role("gridcell", name="✗ weather").first.click()
    expect(detail).to_contain_text(re.compile("Expected: airVague air.Picked: weatherVague weather."))
    expect(detail.locator("details ins")).to_have_text(["weather"])
    report.keyboard.press("ArrowRight")
    expect(detail).to_contain_text("Reply under new: correct")
    assert detail.locator("del, ins").all_inner_texts() == ["Vague ", "NEW "]
    for _ in range(5):
        report.keyboard.press("PageDown")
    expect(detail).to_contain_text(re.compile("Case 49.*provider error"))
    report.keyboard.press("ArrowUp")
    rows = detail.get_by_role("table", name="Arguments").locator("tr.rl-bad").all_inner_texts()
    assert [row.split("\t") for row in rows] == [
        ["city", '"Oslo"', '"Rome"', "✗"],
        ["id", str(LARGE_INTEGER), "(omitted)", "✗"],
    ]


@pytest.mark.browser
def test_corrected_labels_survive_reload_and_download_with_all_fields(report, tmp_path):
    def set_label(search_text, label):
        report.get_by_label("Search cases").fill(search_text)
        report.get_by_label("Correct label").fill(label)
        report.keyboard.press("Enter")

    set_label("onerror", "ayr")
    expect(report.get_by_role("status")).to_contain_text('"ayr" is not a tool')
    set_label("onerror", "none")
    set_label("rome", "air|rate; weather")
    report.reload()
    with report.expect_download() as download:
        report.get_by_role("button", name="Save 2 corrections").click()
    download.value.save_as(path := tmp_path / download.value.suggested_filename)
    expected = [case.model_dump(exclude={"place"}) for case in rl.read_cases(CASES)]
    expected[46]["expected"] = ()
    expected[48] |= {"expected": ("air|rate", "weather"), "arguments": (None, *expected[48]["arguments"])}
    assert [case.model_dump(exclude={"place"}) for case in rl.read_cases(path)] == expected


@pytest.mark.browser
def test_download_keeps_per_case_tools_and_conversations(lab, server, page, tmp_path):
    tools = [{"name": "rain", "description": "Rain."}, {"name": "snow", "description": "Snow."}]
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "snow snow\r\nnow"}]
    cases = [
        *build_scripted_cases(2, "rain", "snow", tools=tools),
        {"messages": messages, "expected": "snow", "tools": tools[1:]},
    ]
    models = [server.create_model(name) for name in "ab"]
    lab.compare(cases, "base", models, repeats=2).to_html(tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.get_by_role("columnheader")).to_contain_text(["base on openai:a", "base on openai:b"])
    expect(page.get_by_role("gridcell", name="snow (0 of 2 correct)")).to_have_count(4)
    page.get_by_label("Correct label").fill("snow")
    page.get_by_role("button", name="Set label").click()
    with page.expect_download() as download:
        page.get_by_label("Cases file").press("Enter")
    download.value.save_as(path := tmp_path / "cases.jsonl")
    cases[0]["expected"] = "snow"

    def summarize_cases(source):
        return [
            (case.conversation, case.expected, [tool.description for tool in case.tools])
            for case in rl.read_cases(source)
        ]

    assert summarize_cases(path) == summarize_cases(cases)
