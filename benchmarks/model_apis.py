"""Run a comparison and an approval through each model API, on llama.cpp's server and the embedded weights.

    python -m benchmarks.model_apis [--apis chat responses messages] [--cases 12] [--threads N]

The comparison's replies are whole, and the run's are streamed. The run is approved and resumed in a new
`Lab`, from its stored model settings. The exit status is 1 if a check fails. The cases are model-labelled.
"""

import argparse
import sys
import tempfile
import time

import reachlab as rl
from benchmarks.llama_server import start_server

APIS = ("chat", "responses", "messages")
BOOKING_NUMBER = "4172"
PRECISE_DESCRIPTIONS = {
    "forecast": "Get the weather: rain, wind or temperature.",
    "clock": "Get the current local time.",
    "taxi": "Book a car with a driver.",
}
CASES = [
    {"query": query.format(city), "expected": tool, "arguments": {"city": city}}
    for query, tool, city in (
        ("Is it raining in {}?", "forecast", "Oslo"),
        ("What time is it in {}?", "clock", "Tokyo"),
        ("Get me a cab in {}.", "taxi", "Rome"),
        ("Do I need a coat in {}?", "forecast", "Berlin"),
        ("Is it past noon in {}?", "clock", "Lima"),
        ("I need a ride in {}.", "taxi", "Paris"),
        ("How hot is {} now?", "forecast", "Cairo"),
        ("Is it too late to phone {}?", "clock", "Sydney"),
        ("Have me picked up in {}.", "taxi", "Madrid"),
        ("Can I fly a kite in {}?", "forecast", "Dublin"),
        ("Is it still morning in {}?", "clock", "Boston"),
        ("Find me a driver in {}.", "taxi", "Delhi"),
    )
]


def create_model(origin, api):
    options = {"concurrency": 1, "max_tokens": 80, "timeout": 600}
    if api == "messages":
        return rl.Model("anthropic:smollm2", base_url=origin, **options)
    return rl.Model("openai:smollm2", base_url=f"{origin}/v1", api=api, **options)


def open_lab(directory, bookings):
    """Open a lab with three tools. `taxi` needs approval, and appends its argument to `bookings`."""
    lab = rl.Lab(directory)

    @lab.tool(read_only=True)
    def forecast(city: str) -> str:
        """Get data."""
        return "Dry, 12 degrees."

    @lab.tool(read_only=True)
    def clock(city: str) -> str:
        """Get a value."""
        return "09:30"

    @lab.tool
    def taxi(city: str) -> str:
        """Send a request."""
        bookings.append(city)
        return f"Booked. The booking number is {BOOKING_NUMBER}."

    return lab


def run_comparison(directory, model, case_count):
    """Return the table's columns, the checks by name, and the trials."""
    with open_lab(directory, []) as lab:
        comparison = lab.compare(
            CASES[:case_count], {"precise": PRECISE_DESCRIPTIONS}, model=model, orders=1, progress=False
        )
        trials, summary = comparison.trials, comparison.summary
    correct_counts = trials["outcome"].eq("correct").groupby(trials["variant"]).sum()
    columns = {f"{variant} correct": f"{count}/{case_count}" for variant, count in correct_counts.items()}
    columns |= {name: trials[name].sum() for name in ("input_tokens", "cached_tokens", "output_tokens")}
    checks = {
        "every trial has a usable reply": not trials["outcome"].isin(["provider_error", "malformed"]).any(),
        "the server parses the tool calls": correct_counts.sum() > 0 and summary["repaired"].sum() == 0,
        "every trial has token counts": (trials[["input_tokens", "output_tokens"]] > 0).all(axis=None),
        "cache reads are counted as input": 0 < columns["cached_tokens"] < columns["input_tokens"],
    }
    return columns, checks, trials


def run_approval(directory, model):
    """Return the run's answer or else its status, and the checks by name."""
    bookings, drafts = [], set()

    def record_draft(run):
        drafts.add(run.record.draft)

    with open_lab(directory, bookings) as lab:
        run = lab.run("Book a taxi in Oslo. What is my booking number?", model, show=record_draft)
        if run.status != "waiting" or bookings:
            return run.status, {f"the run waits for approval:\n{run}": False}
        run_id, ticket_id = run.id, run.ticket
    drafts.clear()
    with open_lab(directory, bookings) as lab:
        lab.approve(ticket_id, by="model_apis.py")
        run = lab.resume(run_id, show=record_draft)
        answer = run.answer if run.status == "answered" else ""
        checks = {
            "the approved call runs once": bookings == ["Oslo"],
            f"the answer has the tool's result:\n{run}": BOOKING_NUMBER in answer,
            "the answer is streamed": len(drafts - {None, ""}) > 1,
            "every step has token counts": all(s.input_tokens and s.output_tokens for s in run.steps),
            "no request is adjusted": not any(step.adjustments for step in run.steps),
        }
        return answer or run.status, checks


def format_row(cells):
    return "".join(f"{cell!s:17}" for cell in cells).rstrip()


def main():
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--apis", nargs="+", choices=APIS, default=APIS)
    parser.add_argument("--cases", type=int, choices=range(2, len(CASES) + 1), default=len(CASES))
    parser.add_argument("--threads", type=int, help="use 1 if other processes use the cores")
    args = parser.parse_args()
    failure_count, reference_trials = 0, None
    with start_server(args.threads) as origin:
        for api in args.apis:
            start_time, model = time.perf_counter(), create_model(origin, api)
            with tempfile.TemporaryDirectory() as directory:
                columns, checks, trials = run_comparison(directory, model, args.cases)
                outcome, run_checks = run_approval(directory, model)
            if reference_trials is None:
                reference_trials = trials
                print(format_row(["api", *columns, "same selection", "seconds", "run"]))
            checks["the prompts are as long as the first API's"] = trials["input_tokens"].equals(
                reference_trials["input_tokens"]
            )
            match_count = trials["picked"].fillna("").eq(reference_trials["picked"].fillna("")).sum()
            seconds = round(time.perf_counter() - start_time)
            row = [api, *columns.values(), f"{match_count}/{len(trials)}", seconds, outcome]
            print(format_row(row), flush=True)
            for name, has_passed in (checks | run_checks).items():
                if not has_passed:
                    failure_count += 1
                    print(f"{api}: this check failed: {name}", file=sys.stderr)
    if failure_count:
        sys.exit(f"Failed checks: {failure_count}.")
    print("All checks passed.")


if __name__ == "__main__":
    main()
