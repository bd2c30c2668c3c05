"""Define variants, and read their revision history."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from reachlab.core.variant import Variant
from reachlab.lab.base import LabBase
from reachlab.store.variants import Revision


class VariantMethods(LabBase):
    """Methods that manage variants. Variants are stored in the lab, so they survive a kernel restart."""

    def variant(
        self,
        name: str,
        tools: Mapping[str, Any] | Variant | None = None,
        *,
        system: str | None = None,
        instructions: str | Mapping[str, str] | None = None,
        add_tools: Any = None,
        remove_tools: Sequence[str] | None = None,
        label_map: Mapping[str, Any] | str | PathLike[str] | None = None,
        tool_order: Sequence[str] | None = None,
        check: bool = True,
    ) -> Variant:
        """Define a variant, or return the stored one if only `name` is passed.

        Args:
            name: The variant's name. A new definition replaces the variant of that name.
            tools: Maps each tool's name to its new description, or to a mapping with any of `description`,
                `name`, `title`, `parameters`, `rename_parameters`, `input_schema`, `examples` and `strict`.
                Or a `Variant`, such as an edited copy from `wording`, to store under `name`.
            system: The variant's system prompt.
            instructions: New instructions for MCP servers: one text in place of all of them, or a text for
                each server name. An empty text removes them.
            add_tools: The tools to add, as definitions in any format that `read_tools` accepts, or functions.
            remove_tools: The names of the tools that the model is not shown.
            label_map: Maps each tool that cases expect to its replacement: a name, several names for a
                split, or a mapping with `tool` and any of `arguments` and `rename_parameters`. Or the path
                of a YAML or JSON file with that map.
            tool_order: The names of the tools to list first, in order.
            check: Validate the names against the registered tools. `False` allows unregistered tools, such as
                those that cases define.

        >>> lab.variant("precise", {"get_rate": "Get the exchange rate between two currencies."}).name
        'precise'
        """
        return self._variants.define_variant(
            name,
            tools,
            check=check,
            system=system,
            instructions=instructions,
            add_tools=add_tools,
            remove_tools=remove_tools,
            label_map=label_map,
            tool_order=tool_order,
        )

    def load_variant(
        self, name: str, source: str | PathLike[str] | None = None, *, text: str | None = None
    ) -> Variant:
        """Define a variant from a YAML or JSON document that has the format of a variant in a spec.

        A document that is a list of tools is read as an edited copy, as by `wording`.

        Args:
            name: The variant's name.
            source: The document's path or URL.
            text: The document itself, instead of `source`.

        >>> lab.load_variant("precise", text="ping: Check that the line is up.").tools["ping"].description
        'Check that the line is up.'
        """
        return self._variants.load_variant(name, source, text)

    def wording(
        self,
        source: Any,
        name: str | None = None,
        *,
        label_map: Mapping[str, Any] | str | PathLike[str] | None = None,
    ) -> Variant:
        """Read an edited copy of the tools as a variant, without storing it.

        The model receives exactly the copy's tool list, descriptions and schemas.

        Args:
            source: The edited copy, as any source that `read_tools` accepts.
            name: The variant's name. Default: `source` if it is a path or URL, else `edited`.
            label_map: Maps each tool that the copy removes to its replacement, as in `variant`.
        """
        return self._variants.read_edited_variant(source, name, label_map)

    def variants(self) -> dict[str, Variant]:
        """Return every variant, keyed by name, with `base` first."""
        return self._variants.list_variants()

    def history(self, name: str) -> list[Revision]:
        """Return every revision of a stored variant, oldest first.

        Args:
            name: The variant's name.
        """
        return self._variants.list_revisions(name)

    def revert(self, name: str, revision: int) -> Variant:
        """Restore an earlier revision of a variant by storing it as the newest. No revision is deleted.

        Args:
            name: The variant's name.
            revision: The revision number, from `history`.
        """
        return self._variants.revert_variant(name, revision)

    def remove_variant(self, name: str) -> None:
        """Exclude a variant from future comparisons. Its history is kept.

        Args:
            name: The variant's name.
        """
        self._variants.remove_variant(name)
