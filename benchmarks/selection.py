"""Run reachlab on public data that it was not written for. Trials are stored, so a run can be resumed.

python benchmarks/selection.py wordings DATA          # 12 MetaTool tools in their two real wordings
python benchmarks/selection.py labels DATA            # the same trials, with 5% of the labels swapped
python benchmarks/selection.py improve DATA --set marketing
python benchmarks/selection.py bfcl DATA --set multiple --sample 60
python benchmarks/selection.py github DATA            # merge and shorten 6 GitHub MCP tools, and gate it
"""

import argparse
import json
import random
from pathlib import Path
from statistics import fmean
from typing import Any

import reachlab as rl

SEO = "keywordexplorer seoanalysis bramework website_performance_insights"
ADS = "competitorppcads RoboAd copywriter find_agency"
MEDIA = "placid ImageSearch SummarizeAnything_pr ChatOCR"
HOMES_AND_PAPERS = "HouseRentingTool HousePurchasingTool ResearchFinder ResearchHelper"
SETS = {
    "marketing": f"{SEO} {ADS}",
    "pairs": f"{HOMES_AND_PAPERS} TripTool TripAdviceTool ProductSearch Review",
    "twelve": f"{SEO} {ADS} {MEDIA}",
}
SWAPPED_SHARE = 0.05
SWAP_SEEDS = range(20)
GITHUB_CASES = Path(__file__).resolve().parents[1] / "data/github.csv"
GITHUB_MARGINS = (0.2, 0.03)


def load_metatool(lab: rl.Lab, data: Path, names: list[str], cases_per_tool: int) -> list[rl.Case]:
    """Register these tools in their own wording, and sample `cases_per_tool` queries for each."""
    descriptions = json.loads((data / "metatool/plugin_des.json").read_bytes())
    lab.load({name: descriptions[name] for name in names})
    cases, rng = rl.read_cases(data / "metatool/all_clean_data.csv"), random.Random(0)
    return [
        case
        for name in names
        for case in rng.sample([c for c in cases if c.expected == (name,)], cases_per_tool)
    ]


def compare_wordings(lab: rl.Lab, args: argparse.Namespace) -> rl.Comparison:
    names = SETS["twelve"].split()
    cases = load_metatool(lab, args.data, names, args.sample or 10)
    plugins = json.loads((args.data / "metatool/plugin_info.json").read_bytes())
    for_model = {plugin["name_for_model"]: plugin["description_for_model"] for plugin in plugins}
    lab.variant("for_model", {name: for_model[name] for name in names})
    return lab.compare(cases, "for_model", args.model, orders=2)


def swap_labels(cases: list[rl.Case], groups: list[str], seed: int) -> dict[int, rl.Case]:
    """Return a random 5% of `cases` by index, each relabelled as another tool of its group."""
    rng, swapped = random.Random(seed), {}
    for index in rng.sample(range(len(cases)), max(1, round(SWAPPED_SHARE * len(cases)))):
        [label] = cases[index].expected
        names = next(group.split() for group in groups if label in group.split())
        new_label = rng.choice([name for name in names if name != label])
        swapped[index] = cases[index].model_copy(update={"expected": (new_label,)})
    return swapped


def find_swapped_labels(lab: rl.Lab, args: argparse.Namespace) -> object:
    """Count the swapped labels at the top of `suspect_labels`. Relabelling requests no new trial."""
    cases, lines = list(compare_wordings(lab, args).cases), []
    for kind, groups in (("any other tool", [SETS["twelve"]]), ("a similar tool", [SEO, ADS, MEDIA])):
        counts = []
        for seed in SWAP_SEEDS:
            swapped = swap_labels(cases, groups, seed)
            relabelled = [swapped.get(index, case) for index, case in enumerate(cases)]
            comparison = lab.compare(relabelled, "for_model", args.model, orders=2)
            comparison.exposure_guard = None  # The `improve` job needs these cases unexposed.
            is_swapped = [index in swapped for index in comparison.suspect_labels["case"]]
            failing_indexes, swap_count = set(comparison.failures["case"]), len(swapped)
            counts.append(
                (
                    *(sum(is_swapped[:top_count]) for top_count in (swap_count, 2 * swap_count, None)),
                    len(is_swapped),
                    swap_count
                    * len(failing_indexes & swapped.keys())
                    / max(swap_count, len(failing_indexes)),
                )
            )
        top, double_top, listed, row_count, unranked = map(fmean, zip(*counts, strict=True))
        lines.append(
            f"{swap_count} of {len(cases)} labels swapped for {kind}, mean of {len(counts)} seeds:"
            f" {top:.1f} are in the top {swap_count} (range {min(counts)[0]} to {max(counts)[0]}),"
            f" {double_top:.1f} in the top {2 * swap_count}, and {listed:.1f} in all {row_count:.1f} rows."
            f" A random {swap_count} of the failing cases would contain {unranked:.1f}."
        )
    return "\n".join(lines)


def improve_descriptions(lab: rl.Lab, args: argparse.Namespace) -> object:
    return lab.improve(
        load_metatool(lab, args.data, SETS[args.set].split(), args.sample or 20), args.model, orders=1
    )


def evaluate_bfcl(lab: rl.Lab, args: argparse.Namespace) -> object:
    cases = rl.read_cases(args.data / f"bfcl/BFCL_v4_{args.set}.json")
    random.Random(0).shuffle(cases)
    return lab.compare(cases[: args.sample], "base", args.model)


def shorten_definition(tool: rl.Tool) -> dict[str, Any]:
    """Return an override with the first sentence of the description, and no parameter descriptions."""
    properties = {
        name: {key: value for key, value in schema.items() if key != "description"}
        for name, schema in tool.parameters.items()
    }
    return {
        "description": tool.description.split(". ")[0],
        "input_schema": tool.input_schema | {"properties": properties},
    }


def gate_github_change(lab: rl.Lab, args: argparse.Namespace) -> object:
    """Merge two tools, shorten the rest, and apply the CI gate at each margin to the same trials."""
    cases = rl.read_cases(GITHUB_CASES)
    names = {name for case in cases for name in case.expected}
    lab.load([tool for tool in rl.read_tools(args.data / "mcp-github/tools.json") if tool.name in names])
    label_map = {
        name: {"tool": "set_star", "arguments": {"starred": is_starred}}
        for name, is_starred in (("star_repository", True), ("unstar_repository", False))
    }
    properties = {"owner": {"type": "string"}, "repo": {"type": "string"}, "starred": {"type": "boolean"}}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    lab.variant(
        "slim",
        {tool.name: shorten_definition(tool) for tool in lab.tools() if tool.name not in label_map},
        add_tools=[
            {"name": "set_star", "description": "Star or unstar a repository", "input_schema": schema}
        ],
        remove_tools=list(label_map),
        label_map=label_map,
    )
    return "\n".join(
        lab.compare(cases, "slim", args.model, orders=1, margin=margin, scorer="arguments").to_markdown()
        for margin in GITHUB_MARGINS
    )


if __name__ == "__main__":
    jobs = {
        "wordings": compare_wordings,
        "labels": find_swapped_labels,
        "improve": improve_descriptions,
        "bfcl": evaluate_bfcl,
        "github": gate_github_change,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("data", type=Path, help="the directory that holds metatool/, bfcl/ and mcp-github/")
    parser.add_argument("--set", help="marketing or pairs; for bfcl, a category")
    parser.add_argument("--sample", type=int, help="queries per tool; for bfcl, the total case count")
    parser.add_argument("--model", default="local")
    parser.add_argument("--lab", default=".reachlab/benchmarks")
    args = parser.parse_args()
    with rl.Lab(args.lab) as lab:
        print(jobs[args.job](lab, args))
