import pytest

import reachlab as rl
from reachlab.notebook.argument_form import ArgumentForm

SCHEMA = {
    "type": "object",
    "required": ["to", "body"],
    "$defs": {"Priority": {"type": "string", "enum": ["low", "high"]}},
    "properties": {
        "to": {"type": "array", "items": {"type": "string"}},
        "body": {"type": "string", "description": "The text."},
        "zip": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
        "count": {"type": "integer"},
        "urgent": {"type": "boolean", "default": False},
        "priority": {"anyOf": [{"$ref": "#/$defs/Priority"}, {"type": "null"}]},
        "extra": True,
    },
}
ARGUMENTS = {"to": ["ann"], "body": "Hi,\nBye", "count": 2**70}


def submit_form(arguments, schema=SCHEMA, **edits):
    form = ArgumentForm(arguments, schema)
    return form.parse_texts([edits.get(field["label"], field["text"]) for field in form.fields])


def test_fields_follow_the_schema():
    fields = {field["label"]: field for field in ArgumentForm(ARGUMENTS, SCHEMA).fields}
    assert list(fields) == ["to", "body", "count", "zip", "urgent", "priority", "extra"]
    assert (fields["body"]["text"], fields["body"]["description"]) == ("Hi,\nBye", "The text.")
    assert fields["urgent"]["choices"] == ["", "true", "false"]
    assert fields["urgent"]["placeholder"] == "Default: false"
    assert fields["priority"]["choices"] == ["", '"low"', '"high"']


@pytest.mark.parametrize("value", ["a\r\nb", "\u202e", "", " ", "5", 1.0, 2**70, None, {"a": []}, False])
@pytest.mark.parametrize("schema", [SCHEMA, {}])
def test_unchanged_field_keeps_its_exact_value(value, schema):
    edited = submit_form({"zip": value, "body": "a"}, schema, body="b")
    assert repr(edited) == repr({"zip": value, "body": "b"})


def test_edits_are_parsed_by_type():
    edited = submit_form(ARGUMENTS, to='["bo"]', body="", count="", zip="01", urgent="true", priority='"low"')
    assert edited == {"to": ["bo"], "body": "", "zip": "01", "urgent": True, "priority": "low"}
    with pytest.raises(rl.InputError, match="count is not JSON"):
        submit_form(ARGUMENTS, count="1,000")


def test_string_with_invisible_characters_is_edited_as_json():
    assert ArgumentForm({"body": "a\r\u200b"}, SCHEMA).fields[0]["text"] == r'"a\r\u200b"'
