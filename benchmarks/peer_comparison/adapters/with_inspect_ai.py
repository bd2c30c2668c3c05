"""Inspect AI with no display, no logged samples and no tool executed."""

from inspect_ai import Task, eval_async
from inspect_ai.dataset import Sample
from inspect_ai.model import GenerateConfig, get_model
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import ToolDef
from inspect_ai.util._display import init_display_type

from benchmarks.peer_comparison import workload


@scorer(metrics=[accuracy()])
def create_selection_scorer():
    async def score_sample(state, target):
        return Score(value=int(state.output.message.tool_calls[0].function == target.text))

    return score_sample


def _build_tool(name, text):
    # Inspect keeps a tool's name on its function, so each needs one of its own.
    async def get_forecast(city: str, days: int) -> str:
        return str(workload.get_forecast(city, days))

    return ToolDef(get_forecast, name, text, {"city": "City.", "days": "Days."}).as_tool()


def _create_model(url, api):
    options = {"api_key": "none", "memoize": False}
    if api == "messages":
        return get_model(
            "anthropic/pick",
            base_url=url.removesuffix("/v1"),
            streaming=False,
            config=GenerateConfig(max_tokens=1024),
            **options,
        )
    return get_model(
        "openai-api/scripted/pick", base_url=url, stream=False, responses_api=api == "responses", **options
    )


def prepare_trial(url, tool_count, api):
    init_display_type("none")
    tool_definitions = [
        _build_tool(*definition) for definition in workload.build_descriptions(tool_count).items()
    ]

    async def run_round(count, round_index):
        model = _create_model(url, api)
        samples = [
            Sample(input=query, target=name)
            for query, name in workload.build_cases(count, tool_count, round_index)
        ]
        task = Task(
            samples,
            solver=[use_tools(tool_definitions), generate(tool_calls="none")],
            scorer=create_selection_scorer(),
        )
        (log,) = await eval_async(
            task,
            model,
            max_connections=workload.CONCURRENCY,
            log_samples=False,
            log_realtime=False,
            ctl_server=False,
        )
        return round(log.results.scores[0].metrics["accuracy"].value * log.results.completed_samples)

    return run_round
