"""Resolve an OpenAPI document's `$ref`s, within the document and its directory."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from reachlab.core.errors import InputError
from reachlab.core.schema_references import resolve_pointer
from reachlab.sources.formats.documents import Document, load_document
from reachlab.sources.formats.files import fetch_file

MAX_REFERENCE_HOPS = 32
_MISSING = object()


class ReferenceResolver:
    """Resolves references without network access or reading files outside the document's directory."""

    def __init__(self, document: Document) -> None:
        self._path = document.path.resolve() if document.path else None
        self._files: dict[str, Any] = {"": document.value}

    def get_target(self, reference: Any) -> Any:
        """Return the value that `reference` points to."""
        file, _, pointer = str(reference).partition("#")
        value = self._load_file(file, reference)
        if pointer and not pointer.startswith("/"):
            raise InputError(f"the reference {reference!r:.100} is an anchor, not a JSON Pointer")
        if (target := resolve_pointer(value, unquote(pointer), _MISSING)) is _MISSING:
            raise InputError(f"the reference {reference!r:.100} cannot be resolved")
        return target

    def resolve_mapping(self, value: Any, subject: str) -> dict[str, Any]:
        """Follow the `$ref` chain from `value` to a mapping. Sibling keys of a `$ref` take precedence."""
        for _ in range(MAX_REFERENCE_HOPS):
            if not isinstance(value, dict):
                raise InputError(f"{subject} should be a mapping, not {value!r:.60}")
            if "$ref" not in value:
                return value
            siblings = {key: item for key, item in value.items() if key != "$ref"}
            value = self.get_target(value["$ref"])
            value = value | siblings if isinstance(value, dict) else value
        raise InputError(f"{subject} is a circular reference")

    def _load_file(self, name: str, reference: str) -> Any:
        if name in self._files:
            return self._files[name]
        if self._path is None or urlsplit(name).scheme or name.startswith("//"):
            raise InputError(f"the reference {reference!r:.100} is not fetched; bundle the document first")
        path = (self._path.parent / unquote(name)).resolve()
        if not path.is_relative_to(self._path.parent):
            raise InputError(f"the reference {reference!r:.100} is outside the document's directory")
        if path == self._path:
            return self._files[""]
        value = self._files[name] = _rebase_references(load_document(fetch_file(path)).value, name)
        return value


def _rebase_references(value: Any, file: str) -> Any:
    """Return `value`, which was read from `file`, with its references relative to the main document."""
    if isinstance(value, list):
        return [_rebase_references(item, file) for item in value]
    if not isinstance(value, dict):
        return value
    copy = {key: _rebase_references(item, file) for key, item in value.items()}
    if isinstance(reference := value.get("$ref"), str) and "//" not in reference:
        target_file, _, pointer = reference.partition("#")
        copy["$ref"] = (
            f"{os.path.normpath(Path(file).parent / target_file) if target_file else file}#{pointer}"
        )
    return copy
