"""For any malformed document, a reader returns a result or raises `InputError`, never another exception."""

import copy
import json
from contextlib import suppress

import jsonschema_rs
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import reachlab as rl
from reachlab.sources.conversations.reader import read_conversations

pytestmark = pytest.mark.filterwarnings("ignore::reachlab.sources.tools.definitions.SourceWarning")

ITEM_REFERENCE = {"$ref": "#/components/schemas/Item"}
FIELDS = {"name": {"type": "string", "enum": ["a"], "nullable": True}, "n": {"minimum": 1, "default": 2}}
SCHEMA = {"type": "object", "properties": FIELDS, "required": ["name"]}
OPERATION = {
    "operationId": "put",
    "summary": "Put it.",
    "security": [{"key": []}],
    "parameters": [{"name": "id", "in": "path", "style": "simple", "schema": {"items": ITEM_REFERENCE}}],
    "requestBody": {
        "content": {"multipart/form-data": {"schema": ITEM_REFERENCE, "encoding": {"n": {"explode": True}}}}
    },
}
OPENAPI = {
    "openapi": "3.0.3",
    "servers": [{"url": "http://127.0.0.1:{port}", "variables": {"port": {"default": 9}}}],
    "paths": {"/items/{id}": {"put": OPERATION}},
    "components": {"schemas": {"Item": {"allOf": [SCHEMA]}}, "securitySchemes": {"key": {"type": "http"}}},
}
TOOL = {"name": "t", "description": "Does.", "parameters": SCHEMA}
EXECUTOR = {"kind": "http", "url": "http://127.0.0.1:9/{name}", "headers": {"A": "b"}}
SPEC = {
    "tools": [TOOL | {"examples": ["Do."], "executor": EXECUTOR, "rules": "n > 0", "rate_limit": "1/s"}],
    "variants": {"v": {"system": "Be.", "tools": {"t": {"name": "u", "parameters": {"n": "How many."}}}}},
    "agents": {"a": {"tools": ["t"], "rules": {"t": "n < 9"}}},
    "limits": {"tools": {"t": "1/s"}},
}
CALL = {"id": "c", "function": {"name": "t", "arguments": "{}"}}
MESSAGES = [
    {"role": "user", "content": [{"type": "text", "text": "Do."}]},
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "1"},
]
CASES = [
    {"messages": MESSAGES, "expected": ["t"], "arguments": {"n": {"$any": [1]}}, "tools": [TOOL], "id": 1}
]
LOG = [
    {
        "created": 1,
        "request": {"messages": MESSAGES, "tools": [TOOL]},
        "response": {"choices": [{"message": MESSAGES[1]}]},
    }
]
UNEXPECTED_VALUES = [
    None,
    True,
    0,
    -1.5,
    10**30,
    "",
    "x",
    "#",
    [],
    [None],
    ["x"],
    [[]],
    [{}],
    {},
    {"x": None},
    {"$ref": 1},
    ITEM_REFERENCE,
]


def iter_key_paths(value, path=()):
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, key)
            yield from iter_key_paths(child, (*path, key))


def replace_value(document, path, value):
    parent = document = json.loads(json.dumps(document))
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = copy.deepcopy(value)
    return document


def generate_mutations(document):
    return st.builds(
        replace_value,
        st.just(document),
        st.sampled_from([*iter_key_paths(document)]),
        st.sampled_from(UNEXPECTED_VALUES),
    )


@given(generate_mutations(OPENAPI) | generate_mutations(SPEC))
@example(replace_value(OPENAPI, ("paths", "/items/{id}", "put", "parameters", 0, "schema", "items"), []))
def test_mutated_document_yields_valid_schemas_or_input_error(document):
    with suppress(rl.InputError):
        for tool in rl.read_tools(document):
            assert tool.input_schema["type"] in ("object", ["object"])
            assert jsonschema_rs.meta.is_valid(tool.input_schema)


@given(generate_mutations(CASES))
def test_mutated_case_is_never_silently_dropped(document):
    with suppress(rl.InputError):
        assert len(rl.read_cases(document)) == 1


@given(generate_mutations(LOG))
def test_mutated_log_record_is_never_silently_dropped(document):
    with suppress(rl.InputError):
        log = read_conversations(document)
        assert len(log.conversations) + log.failed_count == 1
