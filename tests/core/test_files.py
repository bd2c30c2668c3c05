"""Every export creates the missing directories of its path."""

import pandas as pd
import pytest

import reachlab as rl
from tests.support.fake_openai_server import FakeOpenAIServer, build_tool_call


def test_exports_create_missing_directories(lab, tmp_path):
    lab.load(text="tools: {air: Wind.}")
    with FakeOpenAIServer(build_tool_call("air")) as server:
        comparison = lab.compare([{"query": "wind", "expected": "air"}], model=server.create_model())
    exports = {
        "a.html": comparison.to_html,
        "a.md": comparison.to_markdown,
        "a.xml": comparison.to_junit,
        "a.yaml": lambda path: lab.export("base", path),
        "a.csv": lambda path: lab.export_frame(pd.DataFrame({"n": [1]}), path),
        "a.jsonl": lambda path: rl.write_cases(comparison.cases, path),
    }
    for index, (name, export) in enumerate(exports.items()):
        path = tmp_path / str(index) / "nested" / name
        export(path)
        assert path.stat().st_size
        with pytest.raises(rl.InputError, match="its directory cannot be created"):
            export(path / name)
