"""reachlab leaves the host program's process-wide settings unchanged."""

import csv
import os
import subprocess
import sys

import pytest

import reachlab as rl

# The audit hook aborts the import unless telemetry is disabled, so a failing test sends nothing.
SEARCH_SCRIPT = """
import ctypes, os, sys
import reachlab as rl

getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p

def check_import(event, args):
    if event == "import" and args[0].endswith("onnxruntime_pybind11_state"):
        if getenv(b"ORT_DISABLE_TELEMETRY") != b"1":
            sys.exit("onnxruntime was imported with telemetry enabled")
        print("telemetry disabled")

sys.addaudithook(check_import)
environment = dict(os.environ)
with rl.Lab(sys.argv[1]) as lab:
    lab.load({"get_weather": "Get the forecast.", "get_rate": "Get an exchange rate."})
    assert lab.search("convert money", k=1)[0].name == "get_rate"
assert dict(os.environ) == environment, set(os.environ.items()) ^ set(environment.items())
print(getenv(b"ORT_DISABLE_TELEMETRY"))
"""


def test_large_csv_cell_loads_and_host_field_size_limit_is_unchanged(tmp_path):
    query = "rain " * 100_000 + "today?"
    (tmp_path / "cases.csv").write_text(f"query,expected\n{query},get_weather\n")
    original_limit = csv.field_size_limit(3)
    try:
        assert [case.query for case in rl.read_cases(tmp_path / "cases.csv")] == [query]
        assert csv.field_size_limit() == 3
    finally:
        csv.field_size_limit(original_limit)


@pytest.mark.skipif(sys.platform == "win32", reason="The script reads the environment through libc.")
@pytest.mark.parametrize(("host_value", "expected"), [(None, "None"), ("0", "b'0'")])
def test_search_disables_telemetry_and_restores_host_environment(tmp_path, host_value, expected):
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": host_value or ""}
    if host_value is None:
        del environment["ORT_DISABLE_TELEMETRY"]
    process = subprocess.run(
        [sys.executable, "-c", SEARCH_SCRIPT, tmp_path], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert set(process.stdout.splitlines()) == {"telemetry disabled", expected}
