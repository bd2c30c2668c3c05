"""The scenarios that runner.py runs in a kernel. Each input takes its size in tenths, and times its work."""

import json
import os
import time
from itertools import count
from pathlib import Path

import ipywidgets
from anywidget import AnyWidget

import reachlab as rl
from benchmarks.large_inputs.kernel_timer import KernelTimer, require_success
from benchmarks.peer_comparison import workload

_CLICK_SECONDS = 0.1
_VARIANT_COUNT, _TOOL_COUNT = 20, 12


def _write_spec(tools: list[dict], **sections: object) -> str:
    agents = {"bench": {"tools": ["*"]}}
    Path("spec.json").write_text(json.dumps({"tools": tools, "agents": agents, **sections}))
    return "spec.json"


def _add_executors(tools: list[dict], function: str) -> list[dict]:
    settings = {"read_only": True, "isolation": "none", "executor": {"kind": "python", "function": function}}
    return [tool | settings for tool in tools]


def _write_cases(size: int, tools: int) -> str:
    Path("cases.csv").write_text(
        "query,expected\n" + "".join(f'"{q}",{e}\n' for q, e in workload.build_cases(size, tools))
    )
    return "cases.csv"


def _build_variants() -> dict:
    return {
        f"v{edit}": {"tool_0": workload.build_descriptions(1, edit)["tool_0"]}
        for edit in range(1, _VARIANT_COUNT)
    }


class Scenarios(KernelTimer):
    """One `measure_` method for each input."""

    def measure_tools(self, tenths: int) -> None:
        size, lab = 100 * tenths, self.lab
        spec = _write_spec(
            _add_executors(
                workload.build_mcp_tools(size), "benchmarks.peer_comparison.workload:aget_forecast"
            )
        )
        require_success(len(self.time_job("`lab.load`", lambda: lab.load(spec) and lab.tools())) == size)
        self.time_job("`lab.lint`, shown", lambda: self.display_result(lab.lint()))
        cases, model = _write_cases(20, size), self.create_model("pick")
        self.time_job(
            "`lab.compare`, 20 cases, shown", lambda: self.display_result(lab.compare(cases, model=model))
        )
        require_success(
            self.time_job(
                "`lab.run`, 10 steps", lambda: lab.run(workload.QUESTION, self.create_model("steps"))
            ).answer
        )
        self.time_magic("tools")
        search, texts = self.find_widget(ipywidgets.Text, "Search"), (f"service {n}" for n in count())
        self.time_job(
            "A key in the catalogue's search",
            lambda: setattr(search, "value", next(texts)),
            _CLICK_SECONDS,
            3,
        )
        search.value = ""
        save = self.create_click_sender("Save wording", values=["tool_0", "Get a forecast.", "reworded"])
        self.time_job("A click on Save wording", save, _CLICK_SECONDS)
        require_success("reworded" in lab.variants())
        self.time_command("call", "tool_0", "city=Oslo", "days=3", "--tools", spec)
        with self.serve_spec(spec) as client:
            response = self.time_job("`GET /v1/tools`", lambda: client.get("/v1/tools"), times=3)
            require_success(len(response.json()["tools"]) == size)

    def measure_result(self, tenths: int) -> None:
        arguments, lab = {"city": "Oslo", "days": 2500 * tenths}, self.lab
        spec = _write_spec(
            _add_executors(
                workload.build_mcp_tools(1), "benchmarks.peer_comparison.workload:list_daily_forecasts"
            )
        )
        lab.load(spec)
        result = self.time_job("`lab.call`", lambda: lab.call("tool_0", arguments), times=5)
        require_success(len(result.encoded) >= 100_000 * tenths)
        command_line = ["call", "tool_0", *(f"{name}={value}" for name, value in arguments.items())]
        require_success(self.time_magic(*command_line).ok)
        self.time_command(*command_line, "--tools", spec, "--json")
        with self.serve_spec(spec) as client:
            reply = self.time_job(
                "`POST /v1/tools/NAME`", lambda: client.post("/v1/tools/tool_0", json=arguments), times=5
            )
            require_success(reply.json()["value"] == result.value)

    def measure_run(self, tenths: int) -> None:
        steps, lab = 5 * tenths, self.lab
        spec = _write_spec(
            _add_executors(
                workload.build_mcp_tools(_TOOL_COUNT), "benchmarks.peer_comparison.workload:aget_forecast"
            )
        )
        lab.load(spec)
        model = self.create_model(f"steps-{steps}")
        run = self.time_job(
            "`lab.run`", lambda: lab.run(workload.QUESTION, model, max_steps=steps, show=False), times=3
        )
        require_success(run.answer and len(run.calls) == steps - 1)
        command_line = ["run", "Forecast", "--max-steps", str(steps), "--model"]
        require_success(self.time_magic(*command_line, "model").answer)
        self.time_command(*command_line, model.name, "--tools", spec)
        self.time_approval(steps)

    def time_approval(self, steps: int) -> None:
        self.lab.tool(workload.aget_forecast, name="tool_0", approval=f"days == {steps - 1}")
        run = self.lab.run(workload.QUESTION, self.create_model(f"steps-{steps}"), max_steps=steps)
        require_success(run.status == "waiting")
        approve = self.create_click_sender(run.ticket, decision="approve", edit=None, reason="")
        self.time_job(
            "A click on Approve, until the answer",
            lambda: approve() or self.wait_until(lambda: run.has_ended),
            _CLICK_SECONDS,
        )
        require_success(run.answer)

    def measure_openapi(self, tenths: int) -> None:
        Path("api.json").write_text(json.dumps(_build_openapi_document(operations := 220 * tenths), indent=1))
        require_success(os.path.getsize("api.json") >= 500_000 * tenths)
        require_success(
            len(self.time_job("`rl.read_tools`", lambda: rl.read_tools("api.json"))) == operations
        )
        self.time_magic("load", "api.json")
        self.time_command("tools", "--tools", "api.json")

    def measure_cached(self, tenths: int) -> None:
        spec, cases, model = self.run_comparison(tenths)

        def compare_in_new_lab() -> rl.Comparison:
            with rl.Lab(self.lab.folder) as lab:
                lab.load(spec)
                comparison = lab.compare(cases, model=model)
            require_success(len(comparison.summary) == _VARIANT_COUNT)
            return self.display_result(comparison)

        require_success(
            self.time_job(
                "The same from the cache, in a new `Lab`", compare_in_new_lab, 1, 3
            ).trials.cached.all()
        )
        self.time_magic("compare", cases, "--model", "model", limit=1)
        self.time_command("compare", cases, "--model", model.name, "--tools", spec, "--json")
        self.shell.run_line_magic("reach", f"workbench {cases} --model model")
        page = self.find_widget(AnyWidget)
        self.wait_until(lambda: page.result != "null" and not page.status["is_busy"])
        message = {"id": 1, "action": "run", "edits": [["tool_0", "description", "", "Get a forecast."]]}
        self.time_job("A click on Run", lambda: page._handle_custom_msg(message, []), _CLICK_SECONDS)
        self.wait_until(lambda: not page.status["is_busy"])

    def measure_trials(self, tenths: int) -> None:
        self.run_comparison(10 * tenths)

    def run_comparison(self, thousands: int) -> tuple[str, str, rl.Model]:
        spec = _write_spec(workload.build_mcp_tools(_TOOL_COUNT), variants=_build_variants())
        cases, model = (
            _write_cases(thousands * 1000 // _VARIANT_COUNT, _TOOL_COUNT),
            self.create_model("erring"),
        )
        self.lab.load(spec)
        comparison = self.time_job("`lab.compare`", lambda: self.lab.compare(cases, model=model))
        self.time_job("Showing it", lambda: self.display_result(comparison))
        trials = self.time_job("`.trials`", lambda: comparison.trials)
        require_success(
            len(trials) == thousands * 1000
            and not trials.cached.any()
            and not any(t.error for t in comparison.scored_trials)
        )
        return spec, cases, model

    def prepare_long_comparison(self) -> None:
        self.lab.load(_write_spec(workload.build_mcp_tools(_TOOL_COUNT), variants=_build_variants()))
        self.shell.user_ns["cases"] = _write_cases(5000, _TOOL_COUNT)
        self.create_model("erring")

    def wait_until_idle(self) -> None:
        """Wait for background threads, which may outlast the cell."""
        cpu_seconds = -1.0
        while time.process_time() - cpu_seconds > 0.005:
            cpu_seconds = time.process_time()
            time.sleep(0.05)


def _build_openapi_document(operations: int) -> dict:
    """Operations with parameters and a body, whose schemas share parts by reference."""
    text = "What this field of the record means, in about as many words as a real description has."
    fields = {f"field_{n}": {"type": "string", "description": text} for n in range(10)}
    schemas = {"Address": {"type": "object", "properties": fields}}
    paths = {}
    for n in range(operations):
        schemas[f"Record{n}"] = {
            "type": "object",
            "properties": fields | {"to": {"$ref": "#/components/schemas/Address"}},
        }
        body = {"content": {"application/json": {"schema": {"$ref": f"#/components/schemas/Record{n}"}}}}
        operation = {
            "operationId": f"update_record_{n}",
            "summary": f"Update a record of kind {n}.",
            "parameters": [{"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}],
            "requestBody": body,
            "responses": {"200": {"description": "The record.", **body}},
        }
        paths[f"/records{n}/{{id}}"] = {"put": operation}
    head = {
        "openapi": "3.1.0",
        "info": {"title": "Records", "version": "1"},
        "servers": [{"url": "http://127.0.0.1"}],
    }
    return head | {"paths": paths, "components": {"schemas": schemas}}
