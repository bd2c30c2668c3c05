"""Load OpenAPI documents as tools. Every call goes to a local test server."""

import json
from urllib.parse import parse_qs, unquote, urlsplit

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reachlab as rl
from reachlab.core.errors import InputError
from tests.executors.servers.web import RecordingHttpServer
from tests.support.specs import assert_error, assert_ok

STRING_SCHEMA = {"type": "string"}
pytestmark = pytest.mark.filterwarnings("error::reachlab.sources.tools.definitions.SourceWarning")


@pytest.fixture
def http_server():
    with RecordingHttpServer() as http_server:
        yield http_server


def build_reference(name):
    return {"$ref": f"#/components/schemas/{name}"}


def build_object_schema(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def build_request_body(schema, media_type="application/json"):
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}


def build_document(operation, path="/x", method="post", version="3.0.3", schemas=None, **extra_fields):
    paths = {path: {method: {"operationId": "op", **operation}}}
    return {"openapi": version, "paths": paths, "components": {"schemas": schemas or {}}, **extra_fields}


def build_validator(document):
    (tool,) = rl.read_tools(document)
    return jsonschema_rs.validator_for(tool.input_schema, offline=True).is_valid


def test_path_item_parameters_are_inherited_and_names_are_generated_uniquely(lab, http_server):
    path_item = {
        "parameters": [
            {"name": "id", "in": "path", "schema": {"type": "integer"}},
            {"name": "v", "in": "query"},
        ],
        "put": build_request_body(build_object_schema("id", id=STRING_SCHEMA, size={"default": 1}))
        | {"summary": "Rename a pet."},
        "get": {"parameters": [{"name": "v", "in": "query", "required": True, "schema": STRING_SCHEMA}]},
    }
    put_tool, get_tool = lab.load(
        {"openapi": "3.1.0", "paths": {"/pets/{id}": path_item}}, base_url=http_server.url + "/v1/"
    )
    assert (put_tool.name, put_tool.description, get_tool.name) == (
        "put_pets_by_id",
        "Rename a pet.",
        "get_pets_by_id",
    )
    assert get_tool.input_schema["required"] == ["id", "v"]
    assert [tool.settings.read_only for tool in lab.tools()] == [False, True]
    assert_ok(lab.call(put_tool.name, {"id": 1, "body_id": "b", "v": 2}))
    assert (http_server.last_request.path, http_server.last_request.body) == ("/v1/pets/1?v=2", b'{"id":"b"}')


def test_openapi_3_0_keywords_convert_to_json_schema():
    schemas = {"Id": {"type": "integer", "readOnly": True}, "Name": STRING_SCHEMA}
    schemas["Base"] = build_object_schema("id", id=build_reference("Id"), nullable=STRING_SCHEMA)
    fields = build_object_schema(
        a={"type": "string", "enum": ["x"], "nullable": True},
        b={"allOf": [build_reference("Name")], "nullable": True},
        c={"type": "number", "minimum": 0, "exclusiveMinimum": True, "maximum": 1, "exclusiveMaximum": False},
        d={
            "oneOf": [build_object_schema(kind=STRING_SCHEMA), build_object_schema(kind=STRING_SCHEMA)],
            "discriminator": {"propertyName": "kind"},
        },
        e=build_reference("Base"),
    )
    is_valid = build_validator(
        build_document(build_request_body({"allOf": [build_reference("Base"), fields]}), schemas=schemas)
    )
    assert is_valid({"a": None, "b": None, "c": 1, "d": {"kind": "cat"}, "e": {}, "nullable": "x"})
    assert not any(map(is_valid, [{"a": "y"}, {"b": 1}, {"c": 0}, {"id": 1}, {"nullable": None}]))


def test_cyclic_references_validate_at_any_depth():
    schemas = {
        "A": build_object_schema(b=build_reference("B"), n={"type": "integer"}),
        "B": {"type": "array", "items": build_reference("A")},
    }
    is_valid = build_validator(build_document(build_request_body(build_reference("A")), schemas=schemas))
    assert is_valid({"b": [{"b": [{"b": [{"n": 1}]}]}]})
    assert not is_valid({"b": [{"b": [{"b": [{"n": "1"}]}]}]})


def test_reference_expansion_is_bounded(lab):
    exponential_schemas = {
        f"S{index}": build_object_schema(
            a=build_reference(f"S{index + 1}"), b=build_reference(f"S{index + 1}")
        )
        for index in range(60)
    } | {"S60": STRING_SCHEMA}
    (tool,) = lab.load(build_document(build_request_body(build_reference("S0")), schemas=exponential_schemas))
    assert len(json.dumps(tool.input_schema)) < 20_000
    chained_schemas = {
        f"S{index}": build_object_schema(a=build_reference(f"S{index + 1}")) for index in range(6000)
    }
    with pytest.warns(UserWarning, match="only to 10,000 schemas"):
        lab.load(build_document(build_request_body(build_reference("S0")), schemas=chained_schemas))


def test_references_resolve_only_within_document_directory(tmp_path, http_server):
    (directory := tmp_path / "api" / "parts").mkdir(parents=True)
    (directory / "pet.yaml").write_text("Pet: {properties: {age: {$ref: '#/Age'}}}\nAge: {type: integer}")
    (tmp_path / "outside.json").write_text('{"description": "private"}')
    fields = {
        "pet": "parts/pet.yaml#/Pet",
        "far": http_server.url + "/a.json",
        "out": "../outside.json",
        "loop": "#/loop",
    }
    document = build_document(
        build_request_body(build_object_schema(**{key: {"$ref": value} for key, value in fields.items()})),
        loop={"$ref": "#/loop"},
    )
    (path := directory.parent / "api.json").write_text(json.dumps(document))
    with pytest.warns(
        UserWarning, match="is not fetched.*outside the document's directory.*circular reference"
    ):
        (tool,) = rl.read_tools(path)
    pet = {"properties": {"age": {"type": "integer"}}}
    assert (tool.parameters, http_server.requests) == ({"pet": pet, "far": {}, "out": {}, "loop": {}}, [])


@pytest.mark.parametrize(
    ("location", "style", "explode", "expected_for_list", "expected_for_object"),
    [
        ("path", "simple", False, "a,b", "R,1,G,2"),
        ("path", "simple", True, "a,b", "R=1,G=2"),
        ("path", "label", False, ".a,b", ".R,1,G,2"),
        ("path", "label", True, ".a.b", ".R=1.G=2"),
        ("path", "matrix", False, ";c=a,b", ";c=R,1,G,2"),
        ("path", "matrix", True, ";c=a;c=b", ";R=1;G=2"),
        ("query", "form", False, "?c=a,b", "?c=R,1,G,2"),
        ("query", None, None, "?c=a&c=b", "?R=1&G=2"),
        ("query", "spaceDelimited", None, "?c=a%20b", "?c=R%201%20G%202"),
        ("query", "pipeDelimited", None, "?c=a%7Cb", "?c=R%7C1%7CG%7C2"),
        ("query", "deepObject", True, "?c%5B0%5D=a&c%5B1%5D=b", "?c%5BR%5D=1&c%5BG%5D=2"),
        ("header", None, True, "a,b", "R=1,G=2"),
        ("cookie", "form", False, "c=a,b", "c=R,1,G,2"),
    ],
)
def test_parameters_serialize_by_style(
    lab, http_server, location, style, explode, expected_for_list, expected_for_object
):
    parameter = {"name": "c", "in": location, "style": style, "explode": explode}
    lab.load(
        build_document({"parameters": [parameter]}, "/{c}" if location == "path" else "/"),
        base_url=http_server.url,
    )
    for value, expected in ((["a", "b"], expected_for_list), ({"R": 1, "G": 2}, expected_for_object)):
        assert_ok(lab.call("op", {"c": value}))
        assert (
            http_server.last_request.headers["c"]
            or http_server.last_request.headers["Cookie"]
            or http_server.last_request.path[1:]
        ) == expected


def test_request_body_is_encoded_by_media_type(lab, http_server):
    def send_body(schema, media_type, **arguments):
        lab.load(build_document(build_request_body(schema, media_type)), base_url=http_server.url)
        assert_ok(lab.call("op", arguments))
        assert http_server.last_request.headers["Content-Type"].startswith(media_type)
        return http_server.last_request.body

    binary = {"type": "string", "format": "binary"}
    assert send_body({"type": "array", "items": STRING_SCHEMA}, "application/json", body=["a"]) == b'["a"]'
    assert send_body(build_object_schema(a=STRING_SCHEMA), "application/merge-patch+json") == b"{}"
    assert (
        send_body(
            build_object_schema(a=STRING_SCHEMA, b={}), "application/x-www-form-urlencoded", a="x&y", b=[1, 2]
        )
        == b"a=x%26y&b=1&b=2"
    )
    assert send_body(binary, "application/octet-stream", body="AP8=") == b"\0\xff"
    assert send_body(build_object_schema(a=STRING_SCHEMA), "application/xml", body="<a/>") == b"<a/>"
    multipart_body = send_body(
        build_object_schema(file=binary, note=STRING_SCHEMA), "multipart/form-data", file="AP8=", note="hi"
    )
    assert b'filename="file"\r\n\r\n\0\xff\r\n' in multipart_body
    assert b'name="note"\r\n\r\nhi\r\n' in multipart_body


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        ({"type": "apiKey", "in": "query", "name": "key"}, "/x?key=me%3Asesame"),
        ({"type": "apiKey", "in": "header", "name": "X-Key"}, "X-Key: me:sesame"),
        ({"type": "apiKey", "in": "cookie", "name": "id"}, "Cookie: id=me:sesame"),
        ({"type": "http", "scheme": "Basic"}, "Authorization: Basic bWU6c2VzYW1l"),
        ({"type": "http", "scheme": "bearer"}, "Authorization: Bearer me:sesame"),
        ({"type": "oauth2"}, "Authorization: Bearer me:sesame"),
    ],
)
def test_security_scheme_sends_credential_only_where_required(
    lab, http_server, monkeypatch, scheme, expected
):
    monkeypatch.setenv("SHOP", "me:sesame")
    document = build_document(
        {}, components={"securitySchemes": {"main": scheme}}, security=[{"other": []}, {"main": []}]
    )
    document["paths"]["/open"] = {"get": {"security": []}}
    lab.load(document, base_url=http_server.url, credentials={"main": "SHOP"})
    for name in ("op", "get_open"):
        assert_ok(lab.call(name, {}))
        assert (expected in f"{http_server.last_request.path} {http_server.last_request.headers}") == (
            name == "op"
        )
    with pytest.raises(InputError, match="not the secret") as raised:
        lab.load(document, credentials="sk-live-4471")
    assert "4471" not in str(raised.value)
    lab.load(document, base_url=http_server.url)
    http_server.set_response(401)
    assert "credentials=" in assert_error(lab.call("op", {}))


def test_base_url_resolves_from_servers(lab, http_server, monkeypatch):
    for servers in ([], [{"url": "/v1"}], [{"url": http_server.url + "/${SHOP}"}]):
        lab.load(build_document({}, servers=servers))
        assert "base_url" in assert_error(lab.call("op", {}), "unavailable")
    monkeypatch.setenv("SHOP", "sesame")
    lab.load(
        build_document(
            {}, "/${SHOP}", servers=[{"url": http_server.url + "/{v}", "variables": {"v": {"default": "v2"}}}]
        )
    )
    lab.call("op", {"SHOP": "x"})
    assert http_server.last_request.path == "/v2/%24x"
    with RecordingHttpServer() as other_server:
        for server, status in (("../v3", "ok"), (other_server.url, "unavailable")):
            http_server.set_response(200, build_document({}, servers=[{"url": server}]))
            lab.load(http_server.url + "/docs/openapi.json")
            assert lab.call("op", {}).status == status
        assert (http_server.requests[-2].path, other_server.requests) == ("/v3/x", [])


def test_invalid_operations_warn_and_other_operations_load(lab):
    document = build_document(build_request_body(build_object_schema(a={"pattern": "(?<"})))
    document["paths"]["/bad"] = {"get": {"parameters": [{"$ref": "#/nothing"}]}, "put": {"parameters": 3}}
    with pytest.warns(UserWarning) as recorded_warnings:
        assert [tool.name for tool in lab.load(document)] == ["op"]
    assert "GET /bad: the reference '#/nothing' cannot be resolved" in str(recorded_warnings[0].message)
    assert "the pattern" in str(recorded_warnings[1].message)
    for source, options, expected_message in (
        ({"swagger": "2.0", "paths": {}}, {}, "Swagger 2.0.*Convert"),
        (document, {"base_ulr": "x"}, "Did you mean 'base_url'"),
        (document, {"only": "opp"}, "Did you mean 'op'"),
        ([{"name": "ping"}], {"base_url": "x"}, "an option for OpenAPI"),
    ):
        with pytest.raises(InputError, match=expected_message):
            lab.load(source, **options)


def test_spec_loads_services_and_grants_their_tools(lab, http_server, tmp_path):
    (tmp_path / "api.json").write_text(json.dumps(build_document({}, method="get")))
    service = {"openapi": "api.json", "base_url": http_server.url}
    services = {"a": service, "b": service | {"prefix": "b_", "settings": {"approval": True}}}
    (spec := tmp_path / "spec.json").write_text(json.dumps({"services": services, "agents": {"bot": ["*"]}}))
    lab.load(spec)
    assert [lab.call(name, {}, agent="bot").status for name in ("op", "b_op")] == ["ok", "pending"]
    spec.write_text(json.dumps({"services": {"a": service, "b": service}}))
    with pytest.raises(InputError, match=r"two tools are named 'op'.*prefix"):
        lab.load(spec)


def test_every_operation_of_public_documents_is_callable(lab, http_server, shared_directory, monkeypatch):
    monkeypatch.setenv("TMDB", "sesame")
    assert (
        len(lab.load(shared_directory / "data/openapi-petstore/openapi.yaml", base_url=http_server.url)) == 19
    )
    assert (
        len(
            lab.load(
                shared_directory / "data/restbench-tmdb/tmdb_oas.json",
                base_url=http_server.url,
                credentials="TMDB",
            )
        )
        == 54
    )
    samples = {"integer": 1, "string": "AAAA", "array": []}
    for tool in lab.tools():
        schemas = {name: tool.parameters[name] for name in tool.input_schema.get("required", ())}
        assert_ok(
            lab.call(
                tool.name,
                {key: value.get("enum", [samples[value["type"]]])[0] for key, value in schemas.items()},
            )
        )
    assert sum("api_key=sesame" in request.path for request in http_server.requests) == 54


def test_mistyped_method_warns_and_uppercase_method_loads():
    path_item = {"GET": {}, "query": {}, "psot": {}, "x-note": 1}
    with pytest.warns(UserWarning, match="/x: no method is named 'psot'. Did you mean 'post'"):
        tools = rl.read_tools({"openapi": "3.1.0", "paths": {"/x": path_item}})
    assert [tool.executor["method"] for tool in tools] == ["GET", "QUERY"]


def test_multipart_field_uses_declared_content_type(lab, http_server):
    media = {"schema": build_object_schema(photo=STRING_SCHEMA | {"format": "binary"})}
    media["encoding"] = {"photo": {"contentType": "image/png"}}
    lab.load(
        build_document({"requestBody": {"content": {"multipart/form-data": media}}}), base_url=http_server.url
    )
    assert_ok(lab.call("op", {"photo": "AP8="}))
    assert (
        b"Content-Type: image/png" in http_server.last_request.body
        and b"\x00\xff" in http_server.last_request.body
    )


@st.composite
def draw_schema_and_values(draw, schemas, depth=3):
    """Draw an OpenAPI 3.0 schema, a valid value and an invalid value."""
    schema_kind = draw(
        st.sampled_from(["integer", "enum", *["array", "object", "ref", "allOf"][: 4 * depth]])
    )
    if schema_kind == "integer":
        bound = draw(st.integers(-9, 9))
        schema, valid_value, invalid_value = (
            {"type": schema_kind, "minimum": bound, "exclusiveMinimum": True},
            bound + 1,
            bound,
        )
    elif schema_kind == "enum":
        schema, valid_value, invalid_value = {"type": "string", "enum": ["no"]}, "no", "yes"
    else:
        schema, valid_value, invalid_value = draw(draw_schema_and_values(schemas, depth - 1))
    key = draw(st.sampled_from(["a", "type", "nullable", "$ref", "example", "required", "x-y", "é/~ %"]))
    if schema_kind == "array":
        schema, valid_value, invalid_value = (
            {"type": schema_kind, "items": schema},
            [valid_value],
            [valid_value, invalid_value],
        )
    elif schema_kind == "object":
        schema, valid_value, invalid_value = (
            build_object_schema(key, **{key: schema, "again": schema}),
            {key: valid_value},
            {key: invalid_value},
        )
    elif schema_kind == "allOf":
        schema = {"allOf": [schema]}
    elif schema_kind == "ref":
        schemas[name := f"{key}{len(schemas)}"] = schema
        schema = build_reference(name.replace("~", "~0").replace("/", "~1").replace("%", "%25"))
    return (
        (schema | {"nullable": True}, None, invalid_value)
        if draw(st.integers(0, 5)) == 5
        else (schema, valid_value, invalid_value)
    )


@given(st.data())
def test_converted_schema_accepts_same_values_as_original(data):
    schemas = {}
    schema, valid_value, invalid_value = data.draw(draw_schema_and_values(schemas))
    is_valid = build_validator(
        build_document(build_request_body(build_object_schema(value=schema)), schemas=schemas)
    )
    assert is_valid({"value": valid_value})
    assert not is_valid({"value": invalid_value})


def test_arbitrary_argument_text_round_trips_or_is_rejected(lab, http_server):
    parameters = [{"name": "v", "in": location, "schema": STRING_SCHEMA} for location in ("path", "query")]
    lab.load(
        build_document(
            {"parameters": parameters} | build_request_body(build_object_schema(v=STRING_SCHEMA)), "/a/{v}/b"
        ),
        base_url=http_server.url,
    )

    @given(st.text(st.sampled_from("a./\\%2eF?#&=+;{}$ é\n"), max_size=6), st.text())
    def check_round_trip(segment, text):
        request_count = len(http_server.requests)
        result = lab.call("op", {"v": segment, "query_v": text, "body_v": text})
        if result.status == "invalid":
            assert len(http_server.requests) == request_count
            assert "a" not in segment or set(segment) & set("/\\%;")
            return
        url = urlsplit(http_server.last_request.path)
        assert unquote(url.path).split("/") == ["", "a", segment, "b"]
        assert parse_qs(url.query, keep_blank_values=True) == {"v": [text]}
        assert json.loads(http_server.last_request.body) == {"v": text}

    check_round_trip()


def test_media_type_references_are_resolved():
    content = {"application/json": {"$ref": "#/components/mediaTypes/Pet"}}
    operation = {
        "requestBody": {"content": content},
        "parameters": [{"name": "filter", "in": "query", "content": content}],
    }
    document = build_document(
        operation, version="3.2.0", schemas={"Pet": build_object_schema("name", name=STRING_SCHEMA)}
    )
    document["components"]["mediaTypes"] = {"Pet": {"schema": build_reference("Pet")}}
    is_valid = build_validator(document)
    assert is_valid({"name": "Rex", "filter": {"name": "Rex"}})
    assert not any(map(is_valid, ({}, {"name": 1}, {"name": "Rex", "filter": {"name": 1}})))
    del document["components"]["mediaTypes"]
    with pytest.warns(UserWarning, match="mediaTypes/Pet' cannot be resolved"):
        assert rl.read_tools(document) == []
