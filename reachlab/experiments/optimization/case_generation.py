"""Generate model-labelled cases for tools that have none. The user reviews and edits them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from reachlab.core.boundary import defer_interrupts
from reachlab.core.case import NO_CALL_LABEL, Case
from reachlab.core.concurrency import gather_or_cancel
from reachlab.core.errors import InputError, ModelError
from reachlab.core.tool import Tool
from reachlab.core.unicode_escape import escape_invisible
from reachlab.display import html, text
from reachlab.display.progress import create_progress_bar
from reachlab.experiments.comparison.scoring import format_selection
from reachlab.experiments.optimization.text_generator import InvalidGenerationError, TextGenerator
from reachlab.search.terms import extract_keywords, split_identifier
from reachlab.sources.cases.writer import write_cases

_MAX_LISTED_TOOLS = 20
_MAX_TEXT_ROWS = 20
_MAX_QUERY_LENGTH = 400


class GeneratedCases(list[Case]):
    """The generated cases, which `compare` accepts directly, and the path of their file."""

    def __init__(self, cases: Sequence[Case], path: Path, problems: Sequence[str]) -> None:
        super().__init__(cases)
        self.path, self.problems = path, problems

    def to_dict(self) -> dict[str, Any]:
        """Return the path, the cases and the generation errors, for JSON."""
        return {"path": str(self.path), "cases": self._build_frame(), "problems": self.problems}

    def __repr__(self) -> str:
        overflow_note = (
            f"\n... and {len(self) - _MAX_TEXT_ROWS:,} more in the file" if len(self) > _MAX_TEXT_ROWS else ""
        )
        table = text.format_table(self._build_frame().head(_MAX_TEXT_ROWS))
        return f"{escape_invisible(self._format_headline())}\n\n{table}{overflow_note}"

    def _repr_html_(self) -> str:
        return html.render_html(
            "display/finding.html", lead=self._format_headline(), frame=self._build_frame()
        )

    @defer_interrupts
    def _build_frame(self) -> Any:
        import pandas as pd

        rows = [(case.id, case.query, format_selection(case.expected), case.group) for case in self]
        return pd.DataFrame(rows, columns=["id", "query", "expected", "group"])

    def _format_headline(self) -> str:
        failure_note = (
            f" {text.format_count(len(self.problems), 'generation')} failed; first error: {self.problems[0]}"
            if self.problems
            else ""
        )
        return (
            f"Wrote {text.format_count(len(self), 'model-labelled case')} to {self.path}."
            f" Check the labels.{failure_note}"
        )


def resolve_output_path(path: Path | None) -> Path:
    """Return an unused output path. An existing file may contain edits, so it is never replaced."""
    if path is None:
        path, number = Path("suggested_cases.csv"), 1
        while path.exists():
            number += 1
            path = Path(f"suggested_cases_{number}.csv")
    elif path.exists():
        raise InputError(f"{path} already exists, and may contain edits. Pass another path.")
    return path


async def generate_cases(
    tools: Mapping[str, Tool], generator: TextGenerator, path: Path, per_tool: int, *, show_progress: bool
) -> GeneratedCases:
    """Generate plain queries, a paraphrase and a near miss per tool, then queries that need no tool."""
    if not tools:
        raise InputError("No tools are registered. Register tools before generating cases.")
    if not isinstance(per_tool, int) or per_tool < 1:
        raise InputError(f"per_tool must be a positive integer, not {per_tool!r}.")
    case_generator = _CaseGenerator(tools, generator, per_tool)
    with create_progress_bar(len(tools) + 1, "Generating cases", "tool", enabled=show_progress) as bar:

        async def generate_for_tool(tool: Tool | None) -> None:
            await (
                case_generator.generate_tool_cases(tool) if tool else case_generator.generate_no_tool_cases()
            )
            bar.update()

        await gather_or_cancel([generate_for_tool(tool) for tool in [*tools.values(), None]])
    if not (cases := case_generator.deduplicate_cases()):
        reason = min(case_generator.problems, default="It generated the same queries for every tool.")
        raise ModelError(f"{generator.model.name} generated no valid query, so no file was written. {reason}")
    write_cases(cases, path, labelled_by=f"model-labelled by {generator.model.name}")
    return GeneratedCases(cases, path, sorted(case_generator.problems))


class _CaseGenerator:
    def __init__(self, tools: Mapping[str, Tool], generator: TextGenerator, per_tool: int) -> None:
        self._tools, self._generator, self._per_tool = tools, generator, per_tool
        self._terms = {
            name: set(extract_keywords(f"{split_identifier(name)} {tool.description}"))
            for name, tool in tools.items()
        }
        self._cases: dict[str | None, list[Case]] = {name: [] for name in [*tools, None]}
        self.problems: list[str] = []

    async def generate_tool_cases(self, tool: Tool) -> None:
        if tool.name.lower() == NO_CALL_LABEL:
            self.problems.append(f"{tool.name}: in a case file, that name means no call.")
            return
        context = f"An assistant has this tool. {_format_tool(tool)}\n"
        plain_queries = await self._generate_queries(
            tool.name, "plain", context, self._per_tool, "that this tool answers, with concrete details"
        )
        if plain_queries:
            paraphrase_instruction = f"that means the same as this one, in other words: {plain_queries[0]}"
            paraphrases = await self._generate_queries(tool.name, "paraphrase", "", 1, paraphrase_instruction)
            self._add_cases(tool.name, "plain", plain_queries[:1], is_grouped=True)
            self._add_cases(tool.name, "paraphrase", paraphrases, is_grouped=True)
            self._add_cases(tool.name, "plain", plain_queries[1:])
        if similar_tool := self._find_similar_tool(tool.name):
            pair_context = f"{context}It also has this one. {_format_tool(similar_tool)}\n"
            near_miss_instruction = (
                f"that only {tool.name} answers, though it sounds close to {similar_tool.name}"
            )
            self._add_cases(
                tool.name,
                "near miss",
                await self._generate_queries(tool.name, "near miss", pair_context, 1, near_miss_instruction),
            )

    async def generate_no_tool_cases(self) -> None:
        topics = ", ".join(split_identifier(name) for name in list(self._tools)[:_MAX_LISTED_TOOLS])
        context = f"An assistant has tools for: {topics}.\n"
        instruction = "that need no tool at all: small talk, a joke, a definition, general knowledge"
        query_count = min(20, max(self._per_tool, len(self._tools) // 2))
        self._add_cases(
            None,
            "no tool",
            await self._generate_queries("no tool", "no tool", context, query_count, instruction),
        )

    def deduplicate_cases(self) -> list[Case]:
        """Return each query once. A query generated for two tools has an ambiguous label, and is dropped."""
        cases = {
            (case.query.casefold(), case.expected): case
            for tool_cases in self._cases.values()
            for case in tool_cases[::-1]
        }
        label_counts = Counter(query for query, _ in cases)
        unique_ids = {id(case) for (query, _), case in cases.items() if label_counts[query] == 1}
        return [case for tool_cases in self._cases.values() for case in tool_cases if id(case) in unique_ids]

    async def _generate_queries(
        self, name: str, kind: str, context: str, query_count: int, instruction: str
    ) -> list[str]:
        prompt = (
            f"{context}Write {text.format_count(query_count, 'short message')}"
            f" from a user to the assistant {instruction}\n"
            'Write as people do, and never name a tool. Reply as {"messages": ["..."]}.'
        )
        schema = {
            "type": "array",
            "items": {"type": "string"},
            "minItems": query_count,
            "maxItems": query_count,
        }
        try:
            generated = await self._generator.generate_value(prompt, "messages", schema)
            if not (
                valid_queries := [query.strip() for query in generated if self._is_valid_query(query)]
                if isinstance(generated, list)
                else []
            ):
                raise InvalidGenerationError("the reply contains no valid query")
        except InvalidGenerationError as error:
            self.problems.append(f"{name}, {kind}: {error}.")
            return []
        return valid_queries[:query_count]

    def _is_valid_query(self, query: object) -> bool:
        if not isinstance(query, str) or len(query) > _MAX_QUERY_LENGTH or not extract_keywords(query):
            return False
        # A tool's identifier in the query would leak the label.
        return not any(name in query for name in self._tools if split_identifier(name) != name)

    def _add_cases(
        self, tool: str | None, kind: str, queries: list[str], *, is_grouped: bool = False
    ) -> None:
        tool_cases, expected = self._cases[tool], (tool,) if tool else ()
        for query in queries:
            case_id = f"{format_selection(expected)} {len(tool_cases) + 1}: {kind}"
            tool_cases.append(
                Case(query=query, expected=expected, group=f"{tool} 1" if is_grouped else None, id=case_id)
            )

    def _find_similar_tool(self, name: str) -> Tool | None:
        terms = self._terms[name]
        similarities = {
            other_name: len(terms & other_terms) / (len(terms | other_terms) or 1)
            for other_name, other_terms in self._terms.items()
            if other_name != name
        }
        return self._tools[max(similarities, key=similarities.__getitem__)] if similarities else None


def _format_tool(tool: Tool) -> str:
    return f"{tool.name}({', '.join(tool.parameters)}): {tool.description}"
