"""Recall and query time of tool search on MetaTool.

    python benchmarks/search.py DIRECTORY    # it holds plugin_des.json and all_clean_data.csv

A hash of its text makes each query an example, a tuning query or a test query, so no query is two of them.
"""

import argparse
import csv
import json
import time
from collections import defaultdict
from hashlib import sha256
from pathlib import Path
from statistics import fmean, quantiles

from reachlab.core.tool import Tool
from reachlab.search.index import build_index

EXAMPLE_COUNT = 5


def split_queries(directory: Path) -> tuple[dict[str, list[str]], dict[str, list[tuple[str, str]]]]:
    """Each tool's examples, and the other queries with their tools, as `tune` (a quarter) and `test`."""
    with (directory / "all_clean_data.csv").open(encoding="utf-8", newline="") as file:
        rows = sorted((sha256(row[0].encode()).digest(), *row) for row in list(csv.reader(file))[1:])
    examples: dict[str, list[str]] = defaultdict(list)
    for _, query, tool in rows:
        if len(examples[tool]) < EXAMPLE_COUNT and query not in examples[tool]:
            examples[tool].append(query)
    example_queries = {query for queries in examples.values() for query in queries}
    splits = defaultdict(list)
    for digest, query, tool in rows:
        if query not in example_queries:
            splits["test" if digest[-1] % 4 else "tune"].append((query, tool))
    return examples, splits


def main() -> None:
    parser = argparse.ArgumentParser(description="Recall and query time of tool search on MetaTool.")
    parser.add_argument("directory", type=Path)
    parser.add_argument("--part", choices=["test", "tune"], default="test")
    args = parser.parse_args()
    descriptions = json.loads((args.directory / "plugin_des.json").read_bytes())
    examples, splits = split_queries(args.directory)
    queries = splits[args.part]
    print(f"{len(descriptions)} tools, {len(queries):,} {args.part} queries")
    for example_count in (0, EXAMPLE_COUNT):
        tools = [
            Tool(name=n, description=d, examples=examples[n][:example_count]) for n, d in descriptions.items()
        ]
        search_tools = build_index(tools)
        ranked_names, times = [], []
        for query, _ in queries:
            start = time.perf_counter()
            ranked_names.append([tool.name for tool in search_tools(query, 10)])
            times.append(1000 * (time.perf_counter() - start))
        recalls = {
            k: fmean(tool in names[:k] for (_, tool), names in zip(queries, ranked_names, strict=True))
            for k in (1, 5, 10)
        }
        print(
            f"{example_count} examples a tool:", ", ".join(f"recall@{k} {r:.1%}" for k, r in recalls.items())
        )
        if not example_count:  # The second pass finds the requests' vectors in memory, so it is not timed.
            percentiles = quantiles(times, n=100)
            print(
                "a new query:", ", ".join(f"p{rank} {percentiles[rank - 1]:.1f} ms" for rank in (50, 95, 99))
            )


if __name__ == "__main__":
    main()
