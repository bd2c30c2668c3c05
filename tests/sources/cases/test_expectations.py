"""Reading and writing alternatives, must-pass flags and argument matchers."""

import pandas as pd
import pytest

import reachlab as rl
from reachlab.core.errors import InputError


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "json", "yaml"])
def test_round_trip(tmp_path, suffix):
    arguments = [{"id": {"$pattern": r"^\d+$"}}, {"size": {"$approx": 1.5, "$tolerance": "5%"}}]
    cases = rl.read_cases(
        [
            {"query": "One", "expected": "a | b ; c", "arguments": arguments, "Must Pass": "Yes"},
            {"query": "Two", "expected": "a｜NONE"},
        ]
    )
    reread = rl.read_cases(rl.write_cases(cases, tmp_path / f"cases.{suffix}"))
    assert [(case.expected, case.must_pass) for case in reread] == [
        (("a|b", "c"), True),
        (("a|none",), False),
    ]
    assert list(reread[0].arguments) == arguments


def test_must_pass_column_with_blanks_in_data_frame():
    frame = pd.DataFrame({"query": list("xyz"), "expected": "a", "must-pass": [1, None, 0]})
    assert [case.must_pass for case in rl.read_cases(frame)] == [True, False, False]


def test_yaml_numerals_in_matchers(tmp_path):
    (path := tmp_path / "cases.yaml").write_text(
        "- {query: Q, expected: a, arguments: {x: {$approx: 1.10, $tolerance: 0.050}, y: {$pattern: 007}}}"
    )
    assert rl.read_cases(path)[0].arguments == (
        {"x": {"$approx": 1.1, "$tolerance": 0.05}, "y": {"$pattern": "007"}},
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"expected": "a|"}, "empty alternative"),
        ({"expected": "a|none;b"}, "only if one call is expected"),
        ({"must_pass": "maybe"}, "'must_pass' should be true, false or empty, not 'maybe'"),
        ({"must_pas": True}, "Did you mean 'must_pass'"),
        ({"arguments": {"x": {"$pattern": "("}}}, "not a valid regular expression"),
        ({"arguments": {"x": [{"$patern": "a"}]}}, r"Did you mean '\$pattern'"),
        ({"arguments": {"x": {"$approx": 1}}}, r"both '\$approx' and '\$tolerance'"),
        ({"arguments": {"x": {"$approx": "1", "$tolerance": 1}}}, "takes a finite number"),
        ({"arguments": {"x": {"$approx": 1, "$tolerance": -1}}}, "takes a non-negative number"),
    ],
)
def test_invalid_field_names_its_location(fields, message):
    with pytest.raises(InputError, match=f"^the cases.*{message}"):
        rl.read_cases([{"query": "Q", "expected": "a"} | fields])
