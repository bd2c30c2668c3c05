"""Calls, runs and latency as frames, plots and files."""

import csv
import json
import pickle
import sys
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import reachlab as rl
from reachlab.analysis.views import build_latency_report
from reachlab.cli.main import main
from reachlab.core.errors import MissingDependencyError
from tests.support import logs
from tests.support.fake_openai_server import FakeOpenAIServer, build_answer, build_tool_call

MARKUP = '=<b>$\\frac$</b>\x1b[31m"'


@pytest.fixture
def populated_lab(lab):
    """A lab with one of each kind of call, and a run."""

    @lab.tool(read_only=True, timeout=0.3, retries=0)
    def sleep(seconds: float) -> str:
        time.sleep(seconds)
        return "done"

    @lab.tool(approval=True)
    def pay() -> str:
        raise rl.ToolError(MARKUP)

    lab.call("sleep", {"seconds": 0.01}, request_id="once")
    lab.call("sleep", {"seconds": 0.01}, request_id="once")
    lab.call("sleep", {"seconds": "long"})
    lab.call("sleep", {"seconds": 0}, agent="stranger")
    lab.call("sleep", {"seconds": 2})
    lab.call(MARKUP)
    lab.approve(lab.call("pay").ticket)
    lab.call("pay")
    with FakeOpenAIServer(build_tool_call("sleep", seconds=0.02), build_answer("Done.")) as server:
        lab.run("Rest.", server.create_model())
    return lab


def test_empty_log_has_same_columns_and_dtypes(populated_lab, tmp_path):
    with rl.Lab(tmp_path / "empty") as empty_lab:
        for read in (rl.Lab.calls, rl.Lab.runs, rl.Lab.latency, rl.Lab.diagnose, rl.Lab.advise):
            assert read(empty_lab).empty
            assert read(empty_lab).dtypes.to_dict() == read(populated_lab).dtypes.to_dict()
        assert empty_lab.plot()._repr_png_() and empty_lab.plot("timeline")._repr_png_()


def test_calls_frame_contains_untruncated_payloads(lab):
    lab.tool(lambda text: text * 2, name="twice", input_schema={"type": "object"})
    lab.call("twice", {"text": "元" * 5000})
    row = lab.calls().iloc[0]
    assert (json.loads(row.arguments), json.loads(row.result)) == ({"text": "元" * 5000}, "元" * 10_000)
    assert abs(row.time - datetime.now(UTC)) < timedelta(minutes=1)


def test_filters_select_matching_rows(populated_lab):
    assert list(populated_lab.calls(status=["timeout", "denied"]).status) == ["denied", "timeout"]
    assert list(populated_lab.calls(tool="sleep", last=2).status) == ["timeout", "ok"]
    assert (
        len(populated_lab.calls(agent="stranger", version=1)) == len(populated_lab.calls(variant="base")) == 1
    )
    assert populated_lab.calls(last=0).empty
    assert list(populated_lab.runs(tool="sleep", status="answered", last=5).answer) == ["Done."]
    assert populated_lab.runs(tool="pay").empty
    assert populated_lab.latency(last=1).calls.tolist() == [1]


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the time zone cannot be set here")
def test_naive_time_is_parsed_as_local(lab, monkeypatch):
    logs.insert_calls(lab, time.time() - np.array([3 * 86400, 3 * 3600, 60]))
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "XXX-9")
            time.tzset()
            local = datetime.now() - timedelta(hours=2)  # noqa: DTZ005
            representations = [
                local,
                local.isoformat(),
                pd.Timestamp(local),
                local.astimezone(UTC).isoformat(),
            ]
            for time_spec in [*representations, "2h", "120 minutes ago", timedelta(hours=2)]:
                assert (len(lab.calls(since=time_spec)), len(lab.calls(until=time_spec))) == (1, 2), time_spec
    finally:
        time.tzset()


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({"status": "timout"}, "Did you mean 'timeout'"),
        ({"tools": "sleep"}, "Did you mean 'tool'"),
        ({"since": "03/04/2027"}, "not a valid time"),
        ({"since": "3M"}, "not a valid time"),
        ({"since": 2}, "not a valid time"),
        ({"since": "1h", "until": "2h"}, "Swap"),
        ({"last": -1}, "last=-1 is invalid"),
    ],
)
def test_invalid_filter_error_suggests_fix(lab, filters, message):
    with pytest.raises(rl.InputError, match=message):
        lab.calls(**filters)


def test_misspelled_name_warns_with_suggestion(lab):
    logs.insert_calls(lab, [1.0], agent="analyst")
    with pytest.warns(UserWarning, match="Did you mean 'analyst'"):
        assert lab.latency(agent="analist").empty


def test_latency_covers_only_executed_calls_including_timeouts(populated_lab):
    table = populated_lab.latency().set_index("tool")
    sleep, pay = table.loc["sleep"], table.loc["pay"]
    assert sleep[["calls", "timeouts", "errors", "refused", "replays"]].tolist() == [3, 1, 0, 2, 1]
    assert sleep.p50_ms >= 20 and sleep.p99_ms >= 290
    assert sleep.model_p50_ms == pytest.approx(populated_lab.trace().steps[0].model_ms)
    assert (pay.calls, pay.errors, pay.refused) == (1, 1, 0)
    assert pay.approval_p50_ms > 0 and np.isnan(sleep.approval_p50_ms)
    assert populated_lab.latency("model").replies.tolist() == [2]


def test_percentiles_match_numpy_across_chunks(lab):
    rng = np.random.default_rng(0)
    call_count = 70_000
    durations = {
        f"{phase}_ms": rng.lognormal(2, 2, call_count) for phase in ("gateway", "queue", "execution")
    }
    tools, variants = rng.choice(["a,b", "元\x1f", "c"], call_count), rng.choice([None, "base"], call_count)
    logs.insert_calls(lab, np.arange(call_count), tool=tools, variant=variants, **durations)
    table = lab.latency(["tool", "variant"])
    assert len(table) == 6
    for row in table.itertuples():
        group_mask = (tools == row.tool) & (variants == (row.variant if pd.notna(row.variant) else None))
        expected = np.percentile(sum(durations.values())[group_mask], [50, 95, 99])
        assert [row.p50_ms, row.p95_ms, row.p99_ms] == pytest.approx(expected, abs=2e-6)
        assert row.queue_p95_ms == pytest.approx(
            np.percentile(durations["queue_ms"][group_mask], 95), abs=1e-6
        )


def test_waterfall_lists_phases_in_order(populated_lab):
    phases = populated_lab.waterfall()
    assert list(phases.part) == ["model", "gateway", "execution", "model"]
    assert phases.start_ms.is_monotonic_increasing and phases.ms[2] >= 20
    assert type(phases[phases.ms > 0]) is type(pickle.loads(pickle.dumps(phases))) is pd.DataFrame
    assert "<img" in phases._repr_html_()


def test_exports_round_trip_and_escape_formulas(populated_lab, tmp_path, monkeypatch):
    calls = populated_lab.calls()
    pd.testing.assert_frame_equal(
        pd.read_parquet(populated_lab.export_frame(calls, tmp_path / "a.parquet")), calls
    )
    lines = populated_lab.export_frame(calls, tmp_path / "a.jsonl").read_text().splitlines()
    assert [json.loads(line)["tool"] for line in lines] == list(calls.tool)
    frame = pd.DataFrame({"=h": ["=1", " +1", "\t@a", "a;=1"], "n": [-1, 2, 3, 4]})
    with populated_lab.export_frame(frame, tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))
    assert rows == [["'=h", "n"], ["'=1", "-1"], ["' +1", "2"], ["'\t@a", "3"], ["a;=1", "4"]]
    assert pd.read_csv(populated_lab.export_frame(calls, tmp_path / "a.csv")).tool[5] == f"'{MARKUP}"
    with pytest.raises(rl.InputError, match="cannot be written"):
        populated_lab.export_frame(calls, tmp_path / "a.csv/a.csv")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(MissingDependencyError, match="parquet"):
        populated_lab.export_frame(calls, tmp_path / "b.parquet")


def test_log_commands_fit_terminal_and_save_frame_and_plot(populated_lab, tmp_path, capsys):
    logs.insert_calls(
        populated_lab, time.time() - np.arange(100), tool=MARKUP * 9, execution_ms=3, result="x" * 200
    )
    lab_option = ["--lab", str(populated_lab.folder)]
    for command in ("calls", "runs", "latency", "waterfall", "advise", "diagnose"):
        assert main([command, *lab_option]) == 0
        lines = capsys.readouterr().out.splitlines()
        assert len(lines) <= 24 and max(map(len, lines)) <= 100 and "\x1b" not in "".join(lines), lines
        output_path, plot_path = tmp_path / f"{command}.csv", tmp_path / f"{command}.png"
        assert (
            main([command, "--json", "--out", str(output_path), "--plot", str(plot_path), *lab_option]) == 0
        )
        assert len(json.loads(capsys.readouterr().out)) == len(pd.read_csv(output_path))
        assert plot_path.read_bytes().startswith(b"\x89PNG")
    assert len(pd.read_csv(tmp_path / "calls.csv")) == 109
    assert "<b>" not in populated_lab.advise()._repr_html_()


@pytest.mark.parametrize("by", ["model", "agent"])
def test_latency_command_plots_percentiles_of_each_group(populated_lab, tmp_path, by):
    plot_path = tmp_path / "latency.png"
    assert main(["latency", "--by", by, "--plot", str(plot_path), "--lab", str(populated_lab.folder)]) == 0
    assert plot_path.read_bytes().startswith(b"\x89PNG")

    latency = populated_lab.latency(by).dropna(subset="p50_ms").sort_values("p95_ms", ascending=False)
    [axes] = build_latency_report(latency, pytest.fail).plot().axes
    assert [label.get_text() for label in axes.get_yticklabels()] == list(latency[by])
    assert {line.get_label(): list(line.get_xdata()) for line in axes.lines} == {
        name: list(latency[f"{name}_ms"]) for name in ("p50", "p95", "p99")
    }
