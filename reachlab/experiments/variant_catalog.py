"""Define, store and resolve a lab's variants."""

import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from reachlab.core.boundary import defer_interrupts
from reachlab.core.caller_warnings import warn_caller
from reachlab.core.errors import InputError, format_unknown_name
from reachlab.core.tool import Tool
from reachlab.core.variant import BASE, Variant
from reachlab.gateway.redaction.prompts import PromptRedactor
from reachlab.gateway.redaction.secrets import Secrets
from reachlab.gateway.registry import ToolRegistry
from reachlab.store.database import Database
from reachlab.store.variants import Revision, VariantStore

Variants = Iterable[str | Variant] | Mapping[str, Any] | str | Variant | None
"""A string is the name of a stored variant, or else the path of an edited copy of the tools."""
_FILE_SUFFIXES = (".json", ".jsonl", ".yaml", ".yml", ".py")


class VariantCatalog:
    """The stored variants of the tools in `registry`. Readers are imported on first use."""

    def __init__(self, db: Database, registry: ToolRegistry, secrets: Secrets) -> None:
        self._db, self.store, self.registry, self.secrets = db, VariantStore(db), registry, secrets
        self._session_names: set[str] = set()
        self._runnable_file: tuple[object, Variant] | None = None

    @defer_interrupts
    def define_variant(self, name: str, tools: Any, *, check: bool = True, **fields: Any) -> Variant:
        """Validate, redact and store a variant. If every field is `None`, return the stored one."""
        fields = {field: value for field, value in fields.items() if value is not None}
        if tools is None and not fields:
            return self.resolve_variant(name)
        from reachlab.sources.tools.variants import build_variant

        return self._store_variant(build_variant(name, tools, fields), check=check)

    def save_variant(self, variant: Variant, keep_edits: bool = False) -> Variant:
        """Store a variant from a spec, without checking its tool names.

        With `keep_edits`, a definition that is the one loaded last does not replace a later revision.
        """
        with self._db.transaction():
            current = self.store.get_variant(variant.name)
            loaded = self.store.get_loaded_revision(variant.name)
            if keep_edits and current and loaded and not _is_same_variant(current, loaded.variant):
                if _is_same_variant(loaded.variant, self._redact_variant(variant)):
                    self._session_names.add(variant.name)
                    warn_caller(
                        f"variant {variant.name!r} keeps its saved edits, since its definition in the file "
                        f"is unchanged. `revert {variant.name} {loaded.number}` restores the file's."
                    )
                    return current
                warn_caller(
                    f"variant {variant.name!r} has changed in the file, which replaces its saved edits. "
                    f"`history {variant.name}` lists them, and `revert` restores them."
                )
            saved_variant = self._store_variant(variant, check=False)
            self.store.mark_loaded(variant.name)
        return saved_variant

    @defer_interrupts
    def merge_variant(self, variant: Variant, ancestor: Variant = BASE) -> Variant:
        """Store `variant`'s changes since `ancestor`, and keep the other changes stored under its name."""
        from reachlab.experiments.variant_merge import merge_variants

        with self._db.transaction():
            if stored_variant := self.store.get_variant(variant.name):
                variant = merge_variants(stored_variant, variant, ancestor)
            return self._store_variant(variant, check=False)

    def load_variant(self, name: str, source: str | os.PathLike[str] | None, text: str | None) -> Variant:
        """Define a variant from the YAML or JSON document at `source` or in `text`."""
        from reachlab.experiments.variant_files import read_variant_document
        from reachlab.sources.formats.documents import load_document, parse_document
        from reachlab.sources.formats.files import fetch_file

        if (source is None) == (text is None):
            raise InputError("lab.load_variant takes either a source (a path or a URL) or text=.")
        document = (
            parse_document(text or "", "the variant") if source is None else load_document(fetch_file(source))
        )
        return self._store_variant(read_variant_document(document, name, self.registry.get_active_tools()))

    def read_edited_variant(self, source: Any, name: str | None, label_map: Any = None) -> Variant:
        """Read an edited copy of the tools as a variant, without storing it."""
        from reachlab.experiments.variant_files import read_edited_variant

        name = name or (str(source) if isinstance(source, str | os.PathLike) else "edited")
        return read_edited_variant(source, name, self.registry.get_active_tools(), label_map)

    def list_variants(self) -> dict[str, Variant]:
        """Return every variant, keyed by name, with `base` first."""
        return {BASE.name: BASE} | self.store.list_current()

    def list_revisions(self, name: str) -> list[Revision]:
        """Return the revisions of `name`, oldest first. Raise `InputError` if it was never stored."""
        if not (revisions := self.store.list_revisions(str(name))):
            raise InputError(format_unknown_name("stored variant", name, self.store.list_current()))
        return revisions

    def revert_variant(self, name: str, revision: int) -> Variant:
        """Store revision number `revision` of `name` again, as the newest."""
        revisions = {str(previous.number): previous.variant for previous in self.list_revisions(name)}
        if (previous := revisions.get(str(revision))) is None:
            raise InputError(f"variant {name!r}: {format_unknown_name('revision', str(revision), revisions)}")
        return self._store_variant(previous, check=False)

    def remove_variant(self, name: str) -> None:
        """Remove `name` from the current variants. Raise `InputError` if it was never stored."""
        self.list_revisions(name)
        self.store.remove_variant(name)

    def resolve_variant(self, variant: str | os.PathLike[str] | Variant) -> Variant:
        """Return `variant` itself, the stored variant of that name, or the variant in that file."""
        if resolved_variant := self._find_variant(variant):
            return resolved_variant
        return self._read_file(variant, self.registry.get_active_tools())

    def resolve_runnable_variant(self, variant: str | os.PathLike[str] | Variant) -> Variant:
        """Resolve `variant` for real calls. Raise `InputError` if they could not reach the executors."""
        if (resolved_variant := self._find_variant(variant)) is BASE:
            return BASE
        from reachlab.experiments.comparison.runnable_variants import check_runnable

        tools = self.registry.get_active_tools()
        if resolved_variant is None:
            # A server resolves its variant on every poll, and reading a spec may start its MCP servers.
            key = _get_file_signature(variant), dict(tools)
            if self._runnable_file is None or self._runnable_file[0] != key:
                self._runnable_file = key, self._read_file(variant, tools)
            resolved_variant = self._runnable_file[1]
        check_runnable(resolved_variant, tools)
        return resolved_variant

    def resolve_variants(self, variants: Variants, tool_names: Collection[str]) -> list[Variant]:
        """Resolve the `variants` argument of `compare`. `None` selects those that apply to `tool_names`."""
        from reachlab.experiments.comparison.variant_resolution import select_applicable_variants

        if variants is None:
            return select_applicable_variants(self.list_variants().values(), tool_names, self._session_names)
        if isinstance(variants, Mapping):
            return [self._resolve_named_variant(name, value) for name, value in variants.items()]
        if isinstance(variants, str | Variant) or not isinstance(variants, Iterable):
            return [self.resolve_variant(variants)]
        return [self.resolve_variant(variant) for variant in variants]

    def _resolve_named_variant(self, name: str, value: Any) -> Variant:
        if isinstance(value, Variant):
            return value
        if isinstance(value, str | os.PathLike):
            return self.resolve_variant(value).model_copy(update={"name": name})
        return Variant.parse_fields({"name": name, "tools": value}, name)

    def _find_variant(self, variant: object) -> Variant | None:
        if isinstance(variant, Variant):
            return variant
        if variant == BASE.name:
            return BASE
        return self.store.get_variant(variant) if isinstance(variant, str) else None

    def _read_file(self, path: Any, tools: Mapping[str, Tool]) -> Variant:
        is_path = isinstance(path, os.PathLike) or (
            isinstance(path, str) and (path.lower().endswith(_FILE_SUFFIXES) or os.path.isfile(path))
        )
        if not is_path:
            raise InputError(format_unknown_name("variant", path, self.list_variants()))
        from reachlab.experiments.variant_files import read_variant_file

        return read_variant_file(path, tools)

    def _redact_variant(self, variant: Variant) -> Variant:
        return PromptRedactor(self.secrets, declared_only=True).redact_input(variant)

    @defer_interrupts
    def _store_variant(self, variant: Variant, *, check: bool = True) -> Variant:
        if variant.name == BASE.name:
            raise InputError("'base' is reserved for the tools as registered. Use another variant name.")
        if not variant.name.strip():
            raise InputError("The variant name must not be empty.")
        if check and (registered_tools := self.registry.get_active_tools()):
            from reachlab.core.argument_mapping import check_variant

            check_variant(variant, registered_tools)
        variant = self._redact_variant(variant)
        self.store.save_variant(variant)
        self._session_names.add(variant.name)
        return variant


def _is_same_variant(first: Variant, second: Variant) -> bool:
    return first.serialize_changes() == second.serialize_changes()


def _get_file_signature(path: Any) -> tuple[object, ...]:
    try:
        file_stat = os.stat(os.path.expanduser(path))
    except OSError, TypeError, ValueError:
        return (path,)
    return path, file_stat.st_ino, file_stat.st_mtime_ns, file_stat.st_ctime_ns, file_stat.st_size
