import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import reachlab as rl
from reachlab.sources.formats.documents import load_document, parse_document
from reachlab.sources.formats.files import MAX_FILE_BYTES, fetch_file
from reachlab.sources.formats.yaml_values import dump_yaml

ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(
    f"a{index}: &a{index} [{f'*a{index - 1}, ' * 9}]\n" for index in range(1, 12)
)
ALIAS_CHAIN = "a0: &a0 [x]\n" + "".join(f"a{index}: &a{index} [*a{index - 1}]\n" for index in range(1, 200))
JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
    | st.sampled_from(["no", "1.10", "007", "1e3", "~", "<<"]),
    lambda child: st.lists(child, max_size=3) | st.dictionaries(st.text(max_size=4), child, max_size=3),
)


def test_ambiguous_yaml_scalars_remain_strings():
    texts = ["no", "on", "1.10", "007", "2024-01-02", "12:30", "0x1F", "1e3", "1_000", "NA"]
    assert parse_document(f"[{', '.join(texts)}]", "a").value == texts
    assert parse_document("{200: [7, -1.5, true, null, '7']}", "a").value == {
        "200": [7, -1.5, True, None, "7"]
    }


def test_explicit_keys_override_yaml_merge_keys():
    assert parse_document("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}", "a").value["b"] == {"x": 1, "y": 3}


@given(JSON_VALUES)
def test_yaml_and_json_values_round_trip(value):
    assert parse_document(dump_yaml([value]), "a", ".yaml").value == [value]
    assert parse_document(json.dumps([value]), "a", ".json").value == [value]


@pytest.mark.parametrize(
    ("text", "suffix", "message"),
    [
        ("a: 1\nb: 2\na: 3", ".yaml", "line 3: the key 'a' is given twice"),
        ('{"b": {"a": "}"},\n"a": 1,\n"a": 2}', ".json", "line 3: the key 'a' is given twice"),
        ("a: 1\nb: Use: this", ".yaml", "line 2: not YAML"),
        ("{query: Rain, or smog}", ".yaml", "'or smog' has no value"),
        ("a:\xa01\nb: 2", ".yaml", "Line 1 has a no-break space"),
        ("a: 1\n---\nb: 2", ".yaml", "line 3: a second document"),
        ("a: !!python/name:os.getcwd ''", ".yaml", "is not supported"),
        ("a: &a [*a]", ".yaml", "undefined or recursive alias"),
        ('{"a": 1}\n{"a": }', ".jsonl", "line 2, column 7: not JSON"),
        ('["\\ud83e"]', ".json", "is a lone surrogate"),
        pytest.param(ALIAS_BOMB, ".yaml", "aliases expand past", id="aliases"),
        pytest.param(ALIAS_CHAIN, ".yaml", "100 levels", id="nested aliases"),
        pytest.param("[" * 10**5, ".yaml", "100 levels|nesting depth", id="deep YAML"),
        pytest.param("[" * 10**5, ".json", "100 levels", id="very deep JSON"),
        pytest.param("[" * 150 + "]" * 150, ".json", "100 levels", id="deep JSON"),
    ],
)
def test_parse_error_names_the_cause(text, suffix, message):
    with pytest.raises(rl.InputError, match=message):
        parse_document(text, "a", suffix)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_unicode_encodings_are_detected(tmp_path, encoding):
    (tmp_path / "a.json").write_text('{"a": "Zürich"}', encoding=encoding)
    assert load_document(fetch_file(tmp_path / "a.json")).value == {"a": "Zürich"}


def test_missing_and_oversized_files_are_rejected(tmp_path):
    with (tmp_path / "tools.json").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(rl.InputError, match="over the limit of 128 MB"):
        fetch_file(tmp_path / "tools.json")
    with pytest.raises(rl.InputError, match=r"Did you mean 'tools\.json'"):
        fetch_file(tmp_path / "tool.json")
