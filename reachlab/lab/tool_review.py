"""Lint, search and export tools, without a chat model."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from reachlab.core.tool import Tool
from reachlab.core.variant import Variant
from reachlab.lab.base import LabBase

if TYPE_CHECKING:
    from reachlab.export.result import ExportResult
    from reachlab.lint.report import LintReport


class ToolReviewMethods(LabBase):
    """Methods that inspect the registered tools, optionally with a variant applied."""

    def lint(self, variant: str | Variant = "base", *, strict: bool = False) -> LintReport:
        """Check the tool descriptions for common problems, without a model or a download.

        Args:
            variant: The variant to apply to the tools.
            strict: Require every description, not only a vague one, to state the tool's inputs, its result,
                when to use it and its limitations.

        >>> _ = lab.load({"search_web": "Search for information."})
        >>> [finding.check for finding in lab.lint()]
        ['vague', 'returns', 'when', 'limits']
        """
        from reachlab.lint.report import LintReport

        tools = self._registry.get_active_tools().values()
        return LintReport(self._variants.resolve_variant(variant).apply_to_tools(tools), strict)

    def search(self, query: str, k: int = 5, *, variant: str | Variant = "base") -> list[Tool]:
        """Return the registered tools that best match a request, best first.

        The first search downloads a 90 MB embedding model.

        Args:
            query: The request, as a user would write it.
            k: The maximum number of tools to return.
            variant: The variant whose descriptions are searched.

        >>> _ = lab.load({"get_rate": "Get an exchange rate.", "get_weather": "Get a forecast."})
        >>> lab.search("convert money", k=1)[0].name
        'get_rate'
        """
        return self._tool_search.search_tools(
            query, k, self._registry.get_active_tools(), self._variants.resolve_variant(variant)
        )

    def export(
        self,
        variant: str | Variant = "base",
        path: str | os.PathLike[str] | None = None,
        format: str | None = None,
    ) -> ExportResult:
        """Export a variant as a spec, a tool list, or a patch to the tools' source files.

        Args:
            variant: The variant to export.
            path: The output file. Without it, nothing is written, and the output is in the result's `text`.
            format: `spec`, `mcp`, `openai` (Chat Completions), `responses`, `anthropic` or `patch`. Default:
                `patch` for a `path` that ends in `.patch` or `.diff`, and `spec` for `.yaml` or `.json`.

        >>> _ = lab.load({"ping": "Ping."})
        >>> print(lab.export(lab.variant("precise", {"ping": "Check the line."})).text, end="")
        tools:
        - name: ping
          description: Check the line.
        """
        from reachlab.export.result import export_variant

        return export_variant(
            self._registry.get_active_tools(),
            self._variants.resolve_variant(variant),
            path,
            format,
            self._gateway.secrets,
        )
