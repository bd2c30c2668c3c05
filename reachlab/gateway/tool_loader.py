"""Register functions and specs: a spec's tools, variants and policy apply together or not at all."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from reachlab.core.boundary import defer_interrupts
from reachlab.core.errors import InputError
from reachlab.core.tool import Tool
from reachlab.core.variant import Variant
from reachlab.gateway.policy.model import Policy
from reachlab.gateway.policy.spec_reader import parse_clauses
from reachlab.gateway.registry import ToolRegistry
from reachlab.store.database import Database

# The readers are imported on first use, so that registering a function does not import the YAML parser.
if TYPE_CHECKING:
    from reachlab.sources.tools.load_result import LoadResult
    from reachlab.sources.tools.reader import ToolSource
    from reachlab.sources.tools.spec import Spec


@dataclass(frozen=True)
class ToolLoader:
    """Implements `lab.tool` and `lab.load`."""

    db: Database
    registry: ToolRegistry
    policy: Policy
    save_variant: Callable[[Variant, bool], object]
    """Stores a variant. If the flag is true, an unchanged definition does not replace later edits."""
    exit_stack: ExitStack
    """Releases the connections of loaded MCP servers when the lab closes."""

    def register_function(self, function: Any, options: Mapping[str, Any]) -> Any:
        """Register a function or a `Tool`, and return it. If `function` is `None`, return a decorator."""
        from reachlab.sources.tools.frameworks.detection import is_framework_object
        from reachlab.sources.tools.functions import apply_tool_options, build_function_tool

        if function is None:
            if options.get("name") and options.get("executor"):
                self.registry.add_tool(apply_tool_options(Tool(name=str(options["name"])), options))
            return defer_interrupts(lambda function: self.register_function(function, options))
        if is_framework_object(function) and not inspect.isroutine(function):
            from reachlab.sources.tools.reader import read_tools

            if len(tools := read_tools(function)) != 1:
                raise InputError(f"lab.tool takes one tool, and this has {len(tools)}. Pass it to lab.load.")
            tool = apply_tool_options(tools[0], options)
        elif isinstance(function, Tool):
            tool = function = apply_tool_options(function, options)
        else:
            tool = build_function_tool(function, **options)
        self.registry.add_tool(tool)
        return function

    def load_source(
        self, source: ToolSource | None, text: str | None = None, variants: bool = True, **options: Any
    ) -> LoadResult:
        """Read `source` or `text`, and register its spec. After an error, its MCP servers are stopped."""
        from reachlab.sources.formats.documents import parse_document
        from reachlab.sources.tools.reader import read_source

        if (source is None) == (text is None):
            raise InputError("lab.load takes either a source (a path, a URL or definitions) or text=.")
        spec = read_source(
            parse_document(text or "", "the spec") if source is None else source,
            {name: value for name, value in options.items() if value is not None},
            self.registry.get_active_tools(),
        )
        with ExitStack() as on_failure:
            for server in spec.servers:
                on_failure.callback(server.close)
            load_result = self._register_spec(spec if variants else replace(spec, variants=[]))
            on_failure.pop_all()
        if spec.servers:
            from reachlab.sources.services.mcp import sync_servers

            self.exit_stack.callback(sync_servers(spec.servers, self.registry))
        return load_result

    def load_policy(self, agents: Any, limits: Any, location: str) -> None:
        """Atomically replace the agents and limits that the spec file at `location` defined."""
        self.policy.load_clauses(location, parse_clauses(agents, limits, location))

    def _register_spec(self, spec: Spec) -> LoadResult:
        from reachlab.sources.tools.load_result import LoadResult

        spec.check_variants(self.registry.get_active_tools())
        with self.registry.batch_changes(), self.db.transaction():
            try:
                for tool in spec.tools:
                    self.registry.add_tool(tool)
            except InputError as error:
                raise InputError(f"{spec.document.name}: {error}") from None
            for tool in spec.find_removed_tools(version.tool for version in self.registry.list_versions()):
                self.registry.remove_tool(tool.name, tool.version)
            for variant in spec.variants:
                self.save_variant(variant, bool(spec.document.path or spec.document.is_remote))
            # The policy loads last, because it cannot be rolled back. It loads even if the spec has no
            # agents, so that a grant deleted from the file is revoked.
            if spec.document.path or spec.is_sectioned:
                self.load_policy(spec.agents, spec.limits, str(spec.identity))
        return LoadResult(spec.tools, [variant.name for variant in spec.variants])
