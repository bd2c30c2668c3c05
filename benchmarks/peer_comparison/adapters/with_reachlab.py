"""reachlab with its defaults: validation, permissions, timeouts and the log are on."""

import tempfile

import reachlab as rl
from benchmarks.peer_comparison import workload


def _create_lab():
    return rl.Lab(tempfile.mkdtemp(dir="."))


def _build_cases(count, tool_count, round_index=0):
    return [
        rl.Case(query=query, expected=(name,))
        for query, name in workload.build_cases(count, tool_count, round_index)
    ]


def _create_model(script, url, api, **options):
    if api == "messages":
        return rl.Model(f"anthropic:{script}", base_url=url, api_key="none", **options)
    return rl.Model(f"openai:{script}", base_url=url, api_key="none", api=api, **options)


def prepare_trial(url, tool_count, api):
    lab, model = _create_lab(), _create_model("pick", url, api, concurrency=workload.CONCURRENCY)
    lab.load(workload.build_mcp_tools(tool_count))

    def run_round(count, round_index):
        comparison = lab.compare(_build_cases(count, tool_count, round_index), model=model)
        return round(comparison.summary.accuracy[0] * count)

    return run_round


def prepare_verdict(url, tool_count):
    lab, model = _create_lab(), rl.Model("openai:edited", base_url=url, concurrency=workload.CONCURRENCY)
    lab.load(workload.build_mcp_tools(tool_count))

    def run_round(count, edit):
        lab.variant("edited", {"tool_0": workload.build_descriptions(tool_count, edit)["tool_0"]})
        comparison = lab.compare(_build_cases(count, tool_count), model=model, stop_early=edit > 0)
        return int(comparison.summary.verdict[1] == "better")

    return run_round


def prepare_step(url, tool_count, api):
    lab, model = _create_lab(), _create_model("steps", url, api)
    for name, text in workload.build_descriptions(tool_count).items():
        lab.tool(workload.aget_forecast, name=name, description=text, read_only=True)

    def run_round(count, _):
        runs = (lab.run(workload.QUESTION, model) for _ in range(count // workload.STEPS))
        return sum((run.answer == workload.ANSWER) + sum(call.ok for call in run.calls) for run in runs)

    return run_round


def prepare_acall(*_):
    lab = _create_lab()
    lab.tool(workload.aget_forecast, name="aforecast")

    async def run_round(count, _):
        return sum(
            [
                (await lab.acall("aforecast", workload.ARGUMENTS)).value == workload.RESULT
                for _ in range(count)
            ]
        )

    return run_round


def prepare_call(*_):
    lab = _create_lab()
    lab.tool(workload.get_forecast, name="forecast")
    return lambda count, _: sum(
        lab.call("forecast", workload.ARGUMENTS).value == workload.RESULT for _ in range(count)
    )
