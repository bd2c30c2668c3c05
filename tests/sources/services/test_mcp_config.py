"""MCP configuration files, as editors save them."""

import json
import os
import sys

import pytest

import reachlab as rl
from reachlab.core.errors import InputError
from tests.executors.servers import SERVERS_DIRECTORY
from tests.sources.services.test_mcp import build_paged_server
from tests.support.specs import assert_ok

ENTRY = json.dumps(build_paged_server("a", WHO="http://x/*y*/,]"))


def test_editor_variables_and_working_directory_refer_to_the_workspace(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (workspace := tmp_path / "my shop").joinpath(".vscode").mkdir(parents=True)
    (workspace / "server.py").symlink_to(SERVERS_DIRECTORY / "mcp_shop.py")
    entry = {
        "type": "stdio",
        "command": sys.executable,
        "args": ["-P", "server.py", "${workspaceFolder}${/}data", "${userHome}${pathSeparator}"],
        "env": {"SHOP": "${workspaceFolderBasename}", "UNSET": None},
    }
    (config := workspace / ".vscode/mcp.json").write_text(json.dumps({"servers": {"shop": entry}}))
    lab.load(config, only="get_process")
    assert assert_ok(lab.call("get_process", {})) == {
        "cwd": str(workspace),
        "args": [str(workspace / "data"), f"{tmp_path}{os.sep}"],
        "shop": "my shop",
    }


@pytest.mark.parametrize(
    ("name", "workspace"),
    [("app/.mcp.json", "app"), ("app/.cursor/mcp.json", "app"), (".cursor/mcp.json", "open_project")],
)
def test_workspace_depends_on_the_location_of_the_file(lab, tmp_path, monkeypatch, name, workspace):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "open_project").mkdir()
    monkeypatch.chdir(tmp_path / "open_project")
    (config := tmp_path / name).parent.mkdir(parents=True)
    config.write_text(json.dumps({"mcpServers": {"one": build_paged_server("a", WHO="${workspaceFolder}")}}))
    lab.load(config)
    assert assert_ok(lab.call("a", {})) == f"a of {tmp_path / workspace}"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("mcp.json", '\ufeff// It\'s "local".\r\n{"servers": {"one": ENTRY, /* "two": {},\r\n */},}'),
        ("mcp.jsonc", '{ /**/ "mcpServers": {"one": ENTRY, // Last.\n}, "inputs": [1,\n],}\n// End'),
        ("settings.json", '{"editor.tabSize": 2, "mcp": {"servers": {"one": ENTRY}},}'),
        ("settings.json", '// Zed\n{"context_servers": {"one": ENTRY}}'),
        ("app.code-workspace", '{"settings": {"mcp": {"servers": {"one": ENTRY,}}}}'),
    ],
)
def test_comments_and_trailing_commas_are_accepted(lab, tmp_path, name, text):
    (tmp_path / name).write_text(text.replace("ENTRY", ENTRY), encoding="utf-8")
    lab.load(tmp_path / name)
    assert assert_ok(lab.call("a", {})) == "a of http://x/*y*/,]"


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ('{/* A\nB */ "servers": {\n"one" {}}}', "line 3, column 7"),
        ('{"servers": {\n/* Unterminated }}', "line 2, column 1"),
    ],
)
def test_syntax_error_has_its_position_in_the_original_file(tmp_path, text, expected_message):
    (tmp_path / "mcp.json").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        rl.read_tools(tmp_path / "mcp.json")


def test_variable_that_needs_a_running_editor_skips_its_server(lab):
    servers = {"one": build_paged_server("a"), "two": build_paged_server("b", WHO="${config:shop.user}")}
    with pytest.warns(UserWarning, match=r"'two' is skipped: only an editor can resolve \$\{config:"):
        assert [tool.name for tool in lab.load({"servers": servers})] == ["a"]
