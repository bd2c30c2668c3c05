"""Yield the records of a log from a file, a URL, a data frame or a list, each with its location."""

import ast
import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from reachlab.core.errors import InputError
from reachlab.core.jsonable import to_json
from reachlab.sources.conversations.exchanges import MESSAGE_LIST_KEYS
from reachlab.sources.conversations.json_stream import (
    MAX_LOG_BYTES,
    WINDOW_LENGTH,
    JsonStream,
    build_log_size_error,
)
from reachlab.sources.conversations.messages import is_message
from reachlab.sources.conversations.values import decode_json_text, parse_object
from reachlab.sources.formats.documents import Document, load_document
from reachlab.sources.formats.files import fetch_file
from reachlab.sources.formats.tables import read_csv_rows

type LogSource = str | os.PathLike[str] | Iterable[Any]
type LocatedRecord = tuple[Callable[[], str], Any]
"""A function that formats the record's location, which can be slow, and the record."""

REQUEST_KEYS = ("request", "request_body", "body", "kwargs", "input")
RESPONSE_KEYS = ("response", "response_body", "completion", "output")
_RECORD_KEYS = {*MESSAGE_LIST_KEYS, *REQUEST_KEYS, *RESPONSE_KEYS, "choices", "attributes", "role"}
# The keys under which trace exports nest their spans. OTLP has both spellings.
_SPAN_LIST_KEYS = (
    *("resourceSpans", "resource_spans", "scopeSpans", "scope_spans", "batches", "spans", "resourceLogs"),
    *("scopeLogs", "logRecords", "traces", "observations"),
)
_LIST_KEYS = (*_SPAN_LIST_KEYS, "data", "conversations", "records", "rows", "logs", "items", "results")
_NAMES_BY_JOINED_WORDS = {
    name.replace("_", ""): name
    for name in (
        *("trace_id", "span_id", "session_id", "parent_observation_id", "parent_span_id", "start_time"),
        *("end_time", "status_message", "model_parameters", "provided_model_name"),
    )
}
_HEADER_NAMES = {"span_id", "context.span_id", "trace_id", "messages", "input", "request"}


def iter_records(source: LogSource) -> Iterator[LocatedRecord]:
    """Yield each record of `source`. Consecutive bare messages are one record."""
    for are_messages, group in groupby(_iter_source(source), lambda item: _is_message_or_item(item[1])):
        if are_messages:
            locations, messages = zip(*group, strict=True)
            yield locations[0], list(messages)
        else:
            yield from group


def _is_message_or_item(record: Any) -> bool:
    return (
        isinstance(record, dict)
        and "spanId" not in record
        and (is_message(record) or "call_id" in record or record.get("type") == "reasoning")
    )


def _iter_source(source: LogSource) -> Iterator[LocatedRecord]:
    if isinstance(source, str | os.PathLike):
        return _iter_file(source)
    if hasattr(source, "columns"):
        return _iter_frame(source, "the data frame")
    if isinstance(source, Mapping) or hasattr(source, "model_dump"):
        return _iter_document(Document(to_json(source)[0], "the records"))
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise InputError(f"A log is a path, a data frame or a list of records, not {type(source).__name__}.")
    items: list[Any] = list(source)
    if items and all(map(_is_path, items)):  # The result of a glob.
        return chain.from_iterable(map(_iter_file, items))
    # The OpenTelemetry SDK's spans, as its in-memory exporter returns them, serialize themselves.
    records = (item.to_json() if hasattr(item, "instrumentation_scope") else item for item in items)
    return _iter_document(Document([decode_json_text(to_json(item)[0]) for item in records], "the records"))


def _is_path(value: Any) -> bool:
    return isinstance(value, os.PathLike) or (isinstance(value, str) and os.path.isfile(value))


def _iter_file(source: str | os.PathLike[str]) -> Iterator[LocatedRecord]:
    name = os.fspath(source)
    path = Path(os.path.expanduser(name))
    size = path.stat().st_size if os.path.isfile(path) else 0
    if size > MAX_LOG_BYTES:
        raise build_log_size_error(name)
    suffix = path.suffix.lower()
    if size and suffix == ".parquet":
        return _iter_parquet(path, name)
    if size and (
        suffix == ".gz" or (size > WINDOW_LENGTH and suffix not in (".csv", ".tsv", ".yaml", ".yml"))
    ):
        return _iter_json_stream(path, name)
    if (file := fetch_file(source)).suffix in (".csv", ".tsv"):
        return _iter_table(read_csv_rows(file.decode_text(), file.name, _is_header))
    return _iter_document(load_document(file))


def _iter_json_stream(path: Path, name: str) -> Iterator[LocatedRecord]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]))
            for line, value in JsonStream(text, name, _LIST_KEYS).iter_records():
                # A list is an array of records, unless it is one conversation.
                is_array = isinstance(value, list) and not any(map(is_message, value[:1]))
                for record in value if is_array else [value]:
                    yield from _expand_record(record, lambda *_, line=line: f"{name}, line {line}", ())
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise InputError(f"{name} cannot be read: {error}. Export it again, as UTF-8.") from None


def _iter_document(document: Document) -> Iterator[LocatedRecord]:
    if not isinstance(document.value, list):
        yield from _expand_record(document.value, document.format_location, ())
        return
    for index, record in enumerate(document.value):
        yield from _expand_record(record, document.format_location, (index,))


def _expand_record(
    record: Any, format_location: Callable[..., str], keys: tuple[str | int, ...]
) -> Iterator[LocatedRecord]:
    """Yield `record`, or the records in it if it is a wrapper, such as an OTLP batch or an API page."""
    if (
        isinstance(record, dict)
        and "observations" not in record
        and "observations" in parse_object(record.get("trace"))
    ):
        record, keys = parse_object(record["trace"]), (*keys, "trace")
    list_keys = _find_list_keys(record) if isinstance(record, dict) else []
    if not list_keys:
        yield partial(format_location, *keys), record
    # A Langfuse trace has the session id, and its nested observations may omit the trace id.
    trace = (parse_object(record.get("trace")) or record) if "observations" in list_keys else {}
    if "id" in trace:
        yield partial(format_location, *keys), trace | {"observations": []}
    for key in list_keys:
        for index, child in enumerate(record[key]):
            if key == "observations" and isinstance(child, dict) and "trace_id" not in child:
                child = {"traceId": trace.get("id"), **child}
            yield from _expand_record(child, format_location, (*keys, key, index))


def _find_list_keys(record: dict[str, Any]) -> list[str]:
    if "spanId" in record:
        return []
    if keys := [key for key in _SPAN_LIST_KEYS if isinstance(record.get(key), list)]:
        # In a list of Langfuse traces, `observations` has only ids.
        is_trace_only = keys == ["observations"] and not any(isinstance(o, dict) for o in record[keys[0]])
        return [] if is_trace_only else keys
    if not _RECORD_KEYS.isdisjoint(record) or not record.keys().isdisjoint(("name", "id")):
        return []
    keys = [key for key, child in record.items() if isinstance(child, list) and key != "tools"]
    # A list of messages is not a wrapper's list: the record's other fields describe it.
    return keys if len(keys) == 1 and not any(map(is_message, record[keys[0]][:1])) else []


def _normalize_column_name(name: str) -> str:
    """Convert `name` to snake case. Every field that has a camel case name also has that one."""
    name = re.sub(r"\s+", "_", name.strip())
    if name.startswith("attributes."):
        return name
    name = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return _NAMES_BY_JOINED_WORDS.get(name, name)


def _is_header(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and not _HEADER_NAMES.isdisjoint(map(_normalize_column_name, cells))


def _iter_table(rows: Iterator[tuple[str, Sequence[str]]]) -> Iterator[LocatedRecord]:
    _, header = next(rows, ("", ()))
    names = list(map(_normalize_column_name, header))
    for location, cells in rows:
        if cells == header or not any(map(str.strip, cells)):
            continue
        if any(map(str.strip, cells[len(header) :])):
            raise InputError(f"{location}: there are {len(cells)} cells under {len(header)} headings.")
        record = {name: _decode_cell(cell.strip()) for name, cell in zip(names, cells, strict=False)}
        yield from _expand_record(record, partial(_get_first_argument, location), ())


def _get_first_argument(location: str, *_: Any) -> str:
    return location


def _decode_cell(cell: str) -> Any:
    """Decode a list or an object, which pandas writes as a Python literal. An empty cell is `None`."""
    if isinstance(value := decode_json_text(cell), str) and value.startswith(("[", "{")):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return to_json(ast.literal_eval(value))[0]
    return value if cell else None


def _iter_parquet(path: Path, name: str) -> Iterator[LocatedRecord]:
    import pandas as pd

    try:
        return _iter_frame(pd.read_parquet(path), name)
    except ImportError:
        raise InputError(f"{name}: reading Parquet needs pyarrow. Run: pip install pyarrow") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{name} cannot be read as Parquet: {error}") from None


def _iter_frame(frame: Any, name: str) -> Iterator[LocatedRecord]:
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"A log needs a pandas data frame, not a {type(frame).__name__}. Try .to_pandas().")
    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    names = list(map(str, frame.columns))
    for label, *cells in frame.astype(object).where(frame.notna(), None).itertuples(name=None):
        record = to_json(dict(zip(names, cells, strict=True)))[0]
        yield from _expand_record(record, partial(_get_first_argument, f"{name}, index {label!r}"), ())
