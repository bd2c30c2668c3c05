"""Put hostile text in every field that a user or a model controls, and check that each output escapes it."""

import csv
import io
import json
from dataclasses import replace
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest

import reachlab as rl
from reachlab.cli.output import format_json, format_text
from reachlab.display.html import render_html
from reachlab.notifications.chat import build_message
from reachlab.sources.cases.writer import write_cases
from tests.support.fake_openai_server import FakeOpenAIServer, build_answer, build_tool_call

HIDDEN = ("\x1b", "\u202e", "\u200b", "\U000e0041")
MARKUP = '"><evil onx="1"></pre></td><evil> $\\nope$ {{7*7}}'
HOSTILE_TEXT = f"={''.join(HIDDEN)}{MARKUP}"
TOOL, OTHER, VARIANT = (f"{HOSTILE_TEXT} {word}" for word in ("tool", "other", "variant"))
AGENT = MARKUP  # Its name must be printable.


class TagCollector(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.names = set()
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.names |= {tag, *dict(attributes)}


def reply_with_markup(body):
    if body["messages"][-1]["role"] == "tool" or "tools" not in body:
        return build_answer(HOSTILE_TEXT)
    return build_tool_call(min(tool["function"]["name"] for tool in body["tools"]), text=HOSTILE_TEXT)


def assert_inert(html):
    assert not TagCollector(html).names & {"evil", "onx"}
    assert not any(char in html for char in HIDDEN)


@pytest.fixture(scope="module")
def populated(tmp_path_factory):
    """A lab with calls, a ticket, a run and a comparison."""
    with rl.Lab(tmp_path_factory.mktemp("markup")) as lab, FakeOpenAIServer(reply_with_markup) as server:
        model = server.create_model()
        schema = {"properties": {"text": {"type": "string", "description": HOSTILE_TEXT}}}

        def raise_tool_error(text):
            raise rl.ToolError(text)

        for name, function in ((TOOL, lambda text: text), (OTHER, raise_tool_error)):
            lab.tool(
                function,
                name=name,
                description=HOSTILE_TEXT,
                input_schema=schema,
                examples=[HOSTILE_TEXT],
                vendor=HOSTILE_TEXT,
            )
        lab.variant(VARIANT, {TOOL: f"{HOSTILE_TEXT} Reworded."}, system=HOSTILE_TEXT)
        lab.grant("*", AGENT)
        lab.ban(OTHER, AGENT, reason=HOSTILE_TEXT)
        results = [lab.call(name, {"text": HOSTILE_TEXT}) for name in (TOOL, OTHER, HOSTILE_TEXT)]
        waiting = lab.call(TOOL, {"text": HOSTILE_TEXT}, AGENT)
        run = lab.run(HOSTILE_TEXT, model=model)
        lab.approve(run.calls[0].ticket)
        cases = [
            {"query": f"{HOSTILE_TEXT} {n}", "expected": [name]} for n in range(4) for name in (TOOL, OTHER)
        ]
        comparison = lab.compare(cases, model=model)
        yield SimpleNamespace(
            lab=lab,
            ticket=lab.ticket(waiting.ticket),
            comparison=comparison,
            outcomes=[*results, waiting, run, comparison, lab.ablate(TOOL, cases, model=model)],
        )


def test_results_and_plots_escape_markup(populated):
    lab = populated.lab
    views = (lab.lint, lab.approvals, lab.waterfall, lab.advise, lab.dashboard, lab.review)
    others = (
        populated.ticket,
        lab.why(OTHER, agent=AGENT),
        lab.export(VARIANT),
        lab.submit(TOOL, {"text": HOSTILE_TEXT}),
    )
    for result in (*populated.outcomes, *others, *(view() for view in views)):
        html = result._repr_html_()
        assert "evil" in html
        assert_inert(html)
        assert not any(char in f"{result!r}{format_text(result)}{format_json(result)}" for char in HIDDEN)
    for kind in ("distribution", "timeline"):
        assert lab.plot(kind)._repr_png_()  # As a formula, $\nope$ would raise.


def test_frames_keep_exact_text_and_escape_it_for_display(populated):
    lab = populated.lab
    assert TOOL in set(lab.calls().tool)
    for frame in (
        lab.calls(),
        lab.runs(),
        lab.latency(),
        lab.health(),
        lab.picks(),
        populated.comparison.trials,
    ):
        assert "evil" not in TagCollector(frame._repr_html_()).names
        assert not any(char in format_text(frame) + format_json(frame) for char in HIDDEN)


def test_approval_card_escapes_invisible_characters(populated):
    card = render_html("notebook/card.html", ticket=populated.ticket)
    assert_inert(card)
    assert all(escape in card for escape in (r"\u001b", r"\u202e", r"\u200b", r"\U000e0041"))
    texts = ["a b", "a\xa0b", "a\u2009b", "a\u2800b", "a \ufe0fb", "a\tb", "a \u202eb", r"a \u202eb"]
    displayed = [replace(populated.ticket, arguments={"text": text}).formatted_arguments for text in texts]
    assert len(set(displayed)) == len(texts) and all(result.isascii() for result in displayed)


def test_chat_message_contains_no_user_markup(populated):
    message = build_message(populated.ticket, "https://example.com/approve", {"content": "{text} {link}"})
    assert "evil" in (text := json.loads(message)["content"])
    assert not any(char in text for char in ("<", ">", *HIDDEN))


def test_exported_files_contain_no_markup_or_formulas(populated, tmp_path):
    populated.comparison.to_html(tmp_path / "report.html")
    assert_inert((tmp_path / "report.html").read_text(encoding="utf-8"))
    populated.lab.export_frame(populated.lab.calls(), tmp_path / "calls.csv")
    write_cases(populated.comparison.cases, tmp_path / "cases.csv")
    for name in ("calls.csv", "cases.csv"):
        cells = [
            cell for row in csv.reader(io.StringIO((tmp_path / name).read_text("utf-8"))) for cell in row
        ]
        assert any("evil" in cell for cell in cells) and not any(cell.startswith("=") for cell in cells)
    populated.lab.export(VARIANT, tmp_path / "tools.yaml")
    assert rl.read_tools(tmp_path / "tools.yaml")[0].description == f"{HOSTILE_TEXT} Reworded."


def test_error_message_contains_no_control_characters(populated):
    with pytest.raises(rl.InputError, match="not read-only") as raised:
        populated.lab.load_test(TOOL, {"text": HOSTILE_TEXT})
    assert not any(char in str(raised.value) for char in HIDDEN)
