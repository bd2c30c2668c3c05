"""Every consumer of a schema resolves a `$ref` to the same target as the gateway's validator."""

import json
import subprocess
import sys
from copy import deepcopy

import jsonschema
import jsonschema_rs
import pytest

import reachlab as rl
from reachlab.core.schema_references import SchemaResolver, resolve_pointer
from reachlab.experiments.comparison.argument_matching import matches_expected
from reachlab.models.local.grammar import build_arguments_grammar
from reachlab.server.http.openapi import build_document
from tests.executors.servers.web import RecordingHttpServer

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
PHRASE = {"type": "string", "format": "password", "description": "The phrase that opens the account."}
ACCOUNT = {"type": "object", "properties": {"phrase": PHRASE, "size": {"type": "integer", "default": 10}}}
# The reference in this resource must not resolve to the root's `$defs/phrase`.
EMBEDDED_ACCOUNT = ACCOUNT | {
    "$id": "account.json",
    "properties": ACCOUNT["properties"] | {"phrase": {"$ref": "#/$defs/phrase"}},
    "$defs": {"phrase": PHRASE},
}
DECOY = {"type": "boolean"}

REFERENCE_FORMS = {
    "defs": ("#/$defs/account", {"$defs": {"account": ACCOUNT}}),
    "definitions": ("#/definitions/account", {"definitions": {"account": ACCOUNT}}),
    "pointer_escapes": ("#/$defs/a~1b~01", {"$defs": {"a/b~1": ACCOUNT, "a~1b~01": DECOY}}),
    "percent_encoding": ("#/%24defs/a%20%C3%A9%25", {"$defs": {"a é%": ACCOUNT}}),
    "array_index": ("#/$defs/union/anyOf/1", {"$defs": {"union": {"anyOf": [DECOY, ACCOUNT]}}}),
    "unknown_keyword": ("#/components/schemas/account", {"components": {"schemas": {"account": ACCOUNT}}}),
    "chain": ("#/$defs/alias", {"$defs": {"alias": {"$ref": "#/$defs/account"}, "account": ACCOUNT}}),
    "anchor": ("#account", {"$defs": {"a": ACCOUNT | {"$anchor": "account"}}}),
    "draft_7_anchor": ("#account", DRAFT_7 | {"definitions": {"a": ACCOUNT | {"$id": "#account"}}}),
    "draft_4_anchor": ("#account", DRAFT_4 | {"definitions": {"a": ACCOUNT | {"id": "#account"}}}),
    "draft_4_property_named_id": (
        "#/definitions/rows/items/properties/account",
        DRAFT_4 | {"definitions": {"rows": {"items": {"properties": {"id": DECOY, "account": ACCOUNT}}}}},
    ),
    "root_id": ("urn:example:tool#/$defs/a", {"$id": "urn:example:tool", "$defs": {"a": ACCOUNT}}),
    "embedded_id": (
        "account.json",
        {"$id": "https://example.invalid/v1/tool.json", "$defs": {"a": EMBEDDED_ACCOUNT, "phrase": DECOY}},
    ),
    "pointer_to_embedded_id": ("#/$defs/a", {"$defs": {"a": EMBEDDED_ACCOUNT, "phrase": DECOY}}),
}


def build_schema(reference, keywords):
    properties = {"source": {"$ref": reference}, "target": {"$ref": reference}}
    return json.loads(json.dumps({"type": "object", "properties": properties} | keywords))


@pytest.fixture(params=REFERENCE_FORMS)
def schema(request):
    return build_schema(*REFERENCE_FORMS[request.param])


def register_tool(lab, schema):
    lab.tool(lambda **_: "done", name="move", description="Move funds between accounts.", input_schema=schema)


def apply_descriptions(schema, descriptions):
    variant = rl.Variant(name="edited", tools={"move": {"parameters": descriptions}})
    return variant.apply_to_tool(rl.Tool(name="move", input_schema=schema)).input_schema


def test_validation_error_names_the_referenced_field(lab, schema):
    register_tool(lab, schema)
    result = lab.call("move", {"source": {"phrase": 1, "size": "large"}})
    assert result.status == "invalid"
    assert "source.phrase: " in result.error
    assert "source.size: " in result.error


def test_variant_describes_only_the_parameter_at_its_path(schema):
    original = deepcopy(schema)
    edited = apply_descriptions(schema, {"source.size": "In bytes."})
    assert schema == original
    assert edited["properties"]["source"]["properties"]["size"]["description"] == "In bytes."
    assert json.dumps(edited).count("In bytes.") == 1
    assert json.dumps(edited).count("$anchor") <= 1
    validator = jsonschema_rs.validator_for(edited, offline=True)
    for name in ("source", "target"):
        assert validator.is_valid({name: {"phrase": "open"}})
        assert not validator.is_valid({name: {"phrase": True}})


def test_grammar_equals_that_of_the_inlined_schema(schema):
    inlined = {"properties": {"source": ACCOUNT, "target": ACCOUNT}}
    assert build_arguments_grammar(schema) == build_arguments_grammar(inlined)


def test_lint_reports_the_referenced_parameter(lab, schema):
    register_tool(lab, schema)
    messages = [finding.message for finding in lab.lint() if finding.check == "parameters"]
    assert messages == ["No description for source.size."]


def test_referenced_password_is_redacted(lab, schema):
    register_tool(lab, schema)
    assert lab.call("move", {"source": {"phrase": "violet-harbor-41", "size": 73519}}).status == "ok"
    log_text = lab.calls().to_csv()
    assert "73519" in log_text
    assert "violet-harbor-41" not in log_text


def test_scoring_uses_the_referenced_default(schema):
    assert matches_expected({"source": {"size": 10}}, {"source": {}}, schema)
    assert not matches_expected({"source": {"size": 11}}, {"source": {}}, schema)


def test_served_document_keeps_each_tools_references_apart(schema):
    other_schema = json.loads(json.dumps(schema).replace('"integer"', '"null"'))
    tools = [rl.Tool(name="first", input_schema=schema), rl.Tool(name="second", input_schema=other_schema)]
    components = build_document(tools)["components"]
    for index, expected in enumerate([[True, False], [False, True]]):
        root = {"$ref": f"#/components/schemas/Arguments{index}", "components": components}
        validator = jsonschema.Draft202012Validator(root)
        assert [
            validator.is_valid({"source": {"phrase": "a", "size": size}}) for size in (1, None)
        ] == expected


def test_root_reference_resolves_in_every_consumer(lab):
    child = {"$ref": "#"}
    schema = {
        "$id": "urn:example:tool",
        "type": "object",
        "properties": ACCOUNT["properties"] | {"child": child},
    }
    register_tool(lab, schema)
    assert lab.call("move", {"child": {"child": {"phrase": "violet-harbor-41"}}}).status == "ok"
    assert "violet-harbor-41" not in lab.calls().to_csv()
    assert [finding.message for finding in lab.lint() if finding.check == "parameters"] == [
        "No description for size."
    ]
    assert matches_expected({"child": {"size": 10}}, {"child": {}}, schema)
    assert '"child":{"type":["object"],"properties":{"phrase"' in build_arguments_grammar(schema)
    assert apply_descriptions(schema, {"child.size": "In bytes."})["properties"]["child"] == {
        "type": "object",
        "properties": schema["properties"]
        | {"size": {"type": "integer", "default": 10, "description": "In bytes."}},
    }


@pytest.mark.parametrize(
    ("reference", "keywords"),
    [
        ("#/$defs/a", {"$defs": {"a": {"$ref": "#/$defs/b"}, "b": {"$ref": "#/$defs/a"}}}),
        ("#/$defs/a", {"$defs": {"a": {"anyOf": [{"$ref": "#/$defs/a"}]}}}),
        ("#loop", {"$defs": {"a": {"$anchor": "loop", "items": {"$ref": "#loop"}}}}),
    ],
)
def test_reference_cycle_terminates(reference, keywords):
    schema = build_schema(reference, keywords)
    with pytest.raises(rl.InputError, match="no parameter is named 'size'"):
        apply_descriptions(schema, {"source.size": "In bytes."})
    assert not matches_expected({"source": {"size": 10}}, {"source": {}}, schema)
    assert '"size"' not in build_arguments_grammar(schema)
    assert (
        len(SchemaResolver(schema).collect_subschemas(schema["properties"]["source"], ["anyOf", "items"]))
        == 3
    )


@pytest.mark.parametrize("keywords", [{}, {"$id": "urn:example:tool"}, {"$id": 7}])
@pytest.mark.parametrize(
    "reference",
    [
        "#/$defs/missing",
        "#missing",
        "other.json",
        "other.json#/$defs/a",
        "http://[",
        "#/type/0",
        "#/required/-1",
    ],
)
def test_unresolvable_reference_has_no_target(reference, keywords):
    schema = build_schema(reference, keywords | {"$defs": {"a": ACCOUNT}, "required": ["source"]})
    assert SchemaResolver(schema).get_target(schema["properties"]["source"]) is None
    assert '"source":{}' in build_arguments_grammar(schema)


def test_remote_reference_is_not_fetched():
    with RecordingHttpServer() as http_server:
        schema = build_schema(f"{http_server.url}/account.json", {"$id": f"{http_server.url}/tool.json"})
        assert SchemaResolver(schema).get_target(schema["properties"]["source"]) is None
        assert not http_server.requests


@pytest.mark.parametrize("keyword", ["allOf", "anyOf", "oneOf"])
def test_variant_accepts_the_path_that_lint_reports_in_a_branch(lab, keyword):
    source = {keyword: [{"minProperties": 1}, {"$ref": "#/$defs/account"}]}
    schema = {"properties": {"source": source}, "$defs": {"account": ACCOUNT}}
    register_tool(lab, schema)
    variant = rl.Variant(name="edited", tools={"move": {"parameters": {"source.size": "In bytes."}}})
    assert "No description for source.size." in [finding.message for finding in lab.lint()]
    assert "parameters" not in [finding.check for finding in lab.lint(variant)]


@pytest.mark.parametrize("name", ["size", "note"])
def test_variant_keeps_properties_on_both_sides_of_a_reference(name):
    source = {"$ref": "#/$defs/account", "properties": {"note": {"type": "string"}}}
    schema = {"properties": {"source": source}, "$defs": {"account": ACCOUNT}}
    edited = apply_descriptions(schema, {f"source.{name}": "Edited."})
    assert json.dumps(edited).count("Edited.") == 1
    assert not jsonschema_rs.is_valid(edited, {"source": {"size": "large"}})
    assert not jsonschema_rs.is_valid(edited, {"source": {"note": 1}})


@pytest.mark.parametrize(
    ("pointer", "expected"),
    [("/a/1", "b"), ("/~01", 1), ("/", 2), ("/%20", 3), ("/a/01", None), ("/a/-1", None), ("/a/0/0", None)],
)
def test_pointer_follows_rfc_6901(pointer, expected):
    assert resolve_pointer({"a": ["a", "b"], "~1": 1, "": 2, "%20": 3}, pointer) == expected


def test_gateway_call_with_pointer_references_does_not_import_referencing(tmp_path):
    code = f"""
import sys, reachlab as rl
with rl.Lab({str(tmp_path)!r}) as lab:
    lab.tool(lambda **_: 1, name="move", input_schema={build_schema(*REFERENCE_FORMS["defs"])!r})
    print(*(lab.call("move", dict(source=dict(phrase=value))).status for value in ("a", 1)))
print("referencing" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert output.split() == ["ok", "invalid", "False"]
