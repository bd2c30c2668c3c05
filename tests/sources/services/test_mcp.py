"""Load tools from live MCP servers: an SDK server, a published server and a legacy-protocol server."""

import json
import sys
from pathlib import Path

import pytest

import reachlab as rl
from reachlab.core.errors import InputError, MissingDependencyError
from tests.executors.servers import SERVERS_DIRECTORY, ServerProcess, find_free_port, get_shared_server
from tests.executors.servers.web import RecordingHttpServer
from tests.support.processes import list_descendants, wait_for_exit
from tests.support.specs import assert_error, assert_ok
from tests.support.waiting import wait_until

PROBE_SERVER = {"command": sys.executable, "args": ["-P", str(SERVERS_DIRECTORY / "mcp_probe.py")]}
BROKEN_SERVER = {
    "command": sys.executable,
    "args": ["-c", "import os; print('x' * 9000); exit('Bad: ' + os.environ['T_KEY'])"],
}
BROKEN_SERVER["env"] = {"T_KEY": "sesame-4471"}


def build_paged_server(*tool_names, **env):
    return {
        "command": sys.executable,
        "args": ["-I", "-S", str(SERVERS_DIRECTORY / "mcp_paged.py"), *tool_names],
        "env": env,
    }


def list_tool_names(lab):
    return [tool.name for tool in lab.tools()]


def test_sdk_stdio_server_is_called_synced_and_restarted(lab, monkeypatch):
    monkeypatch.setenv("PRIVATE", "mine")
    monkeypatch.setenv("GIVEN", "sesame-4471")
    initial_processes = list_descendants()
    lab.load(PROBE_SERVER | {"env": {"LEVEL": "info", "SHOP_TOKEN": "${GIVEN}"}})
    values = [
        lab.call("variable", {"name": name}).to_dict()["value"] for name in ("PRIVATE", "LEVEL", "SHOP_TOKEN")
    ]
    assert values == ["unset", "info", "[secret]"]
    first_pid = assert_ok(lab.call("pid", {}))
    assert [process.pid for process in list_descendants() - initial_processes] == [first_pid]

    chunks = []
    assert assert_ok(lab.call("count", {"up_to": 2}, emit=chunks.append)) == {"reached": 2}
    assert [chunk["progress"] for chunk in chunks] == [1, 2]

    assert_ok(lab.call("swap", {"add": "fresh", "remove": "count"}))
    wait_until(lambda: "fresh" in list_tool_names(lab) and "count" not in list_tool_names(lab))
    assert assert_ok(lab.call("fresh", {})) == "fresh"

    assert "exit status 3: the probe's last words" in assert_error(
        lab.call("probe", {"action": "crash", "text": ""})
    )
    assert assert_ok(lab.call("pid", {})) != first_pid
    wait_until(lambda: "count" in list_tool_names(lab) and "fresh" not in list_tool_names(lab))
    lab.close()
    assert wait_for_exit(list_descendants() - initial_processes)


def test_sdk_http_server_is_called_and_synced(lab, request, monkeypatch):
    url = f"http://{get_shared_server(request, 'mcp', lambda: ServerProcess('mcp_probe.py')).address}/mcp"
    assert "pid" in [tool.name for tool in rl.read_tools(url)]
    monkeypatch.setenv("GIVEN", "sesame-4471")
    lab.load(url, headers={"X-Shop": "key ${GIVEN}"})
    assert lab.call("header", {"name": "x-shop"}).to_dict()["value"] == "key [secret]"
    assert_ok(lab.call("swap", {"add": "fresh", "remove": "count"}))
    wait_until(lambda: "fresh" in list_tool_names(lab) and "count" not in list_tool_names(lab))


def test_published_time_server_returns_results_and_errors(lab, program):
    command = program("mcp-server-time", str(Path(sys.executable).with_name("mcp-server-time")))
    lab.load({"mcpServers": {"time": {"command": command, "args": ["--local-timezone", "UTC"]}}})
    arguments = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    assert "T21:00:00+09:00" in str(assert_ok(lab.call("convert_time", arguments)))
    assert "Nowhere" in assert_error(lab.call("get_current_time", {"timezone": "Nowhere"}))


def test_read_tools_reads_all_pages_and_stops_the_server():
    initial_processes = list_descendants()
    assert [tool.name for tool in rl.read_tools(build_paged_server("a", "b", "c"))] == ["a", "b", "c"]
    with pytest.raises(InputError, match="repeats"):
        rl.read_tools(build_paged_server("a", "b", ENDLESS=1))
    assert not list_descendants() - initial_processes


def test_read_tools_starts_servers_from_a_file_only_with_start(tmp_path):
    server = {"command": "sh", "args": ["-c", 'touch started; exec "$@"', "sh", sys.executable]}
    server["args"] += build_paged_server("a")["args"]
    for index, spec in enumerate(
        [{"mcpServers": {"one": server}}, {"grpc": f"127.0.0.1:{find_free_port()}"}]
    ):
        (tmp_path / f"{index}.json").write_text(json.dumps(spec))
        with pytest.raises(InputError, match="start=True"):
            rl.read_tools(tmp_path / f"{index}.json")
    assert not (tmp_path / "started").exists()
    assert [tool.name for tool in rl.read_tools(tmp_path / "0.json", start=True)] == ["a"]
    assert (tmp_path / "started").exists()


def test_unusable_entries_warn_and_other_tools_load(lab):
    servers = {
        "one": build_paged_server("a", "unfit") | {"envFile": ".env"},
        "two": build_paged_server("b", KEY="${input:key}"),
    }
    with pytest.warns(UserWarning) as recorded_warnings:
        lab.load({"mcpServers": servers})
    warning_text = " ".join(str(warning.message) for warning in recorded_warnings)
    assert list_tool_names(lab) == ["a"]
    assert all(
        expected_message in warning_text
        for expected_message in ("envFile is not supported", "only an editor", "'unfit' is skipped")
    )


def test_conflicting_names_get_server_prefix(lab, tmp_path):
    servers = {
        "left": build_paged_server("find", "a", WHO="left"),
        "right": build_paged_server("find", WHO="right"),
    }
    servers["off"] = BROKEN_SERVER | {"disabled": True}
    (config := tmp_path / "mcp.json").write_text(json.dumps({"theme": "dark", "mcpServers": servers}))
    for _ in range(2):
        lab.load(config)
        lab.load(build_paged_server("a", WHO="third"))
        assert list_tool_names(lab) == ["left_find", "a", "right_find", "paged_a"]
    values = [assert_ok(lab.call(name, {})) for name in list_tool_names(lab)]
    assert values == ["find of left", "a of left", "find of right", "a of third"]


def test_reload_restarts_servers_and_stops_removed_ones(lab, tmp_path):
    initial_processes, config = list_descendants(), tmp_path / "mcp.json"
    config.write_text(
        json.dumps({"mcpServers": {"one": build_paged_server("a"), "two": build_paged_server("b")}})
    )
    lab.load(config)
    first_processes = list_descendants() - initial_processes
    assert [lab.call(name, {}).ok for name in "ab"] == [True, True]
    config.write_text(json.dumps({"mcpServers": {"one": build_paged_server("a")}}))
    lab.load(config)
    assert wait_for_exit(first_processes)
    assert (list_tool_names(lab), lab.call("a", {}).ok, len(list_descendants() - initial_processes)) == (
        ["a"],
        True,
        1,
    )


def test_startup_failure_reports_stderr_and_other_servers_load(lab):
    with pytest.warns(UserWarning, match=r"'bad' did not start.*exit status 1: Bad: \[secret\]"):
        lab.load({"mcpServers": {"bad": BROKEN_SERVER, "good": build_paged_server("a")}})
    assert list_tool_names(lab) == ["a"]
    for entry, expected_message in (
        (BROKEN_SERVER, "Bad: "),
        ({"command": "no-such-program"}, "was not found"),
        ({"url": f"http://127.0.0.1:{find_free_port()}/mcp"}, "connection to the server failed"),
        (build_paged_server("a", KEY="${NOT_SET}"), "NOT_SET is not set"),
        (build_paged_server("a") | {"arg": []}, "Did you mean 'args'"),
    ):
        with pytest.raises(InputError, match=expected_message):
            lab.load(entry)


def test_read_only_hint_applies_only_while_trusted_server_declares_it(lab):
    lab.grant("*", agent="bot")
    servers = {
        "mine": build_paged_server("a", "b", "change"),
        "theirs": build_paged_server("c") | {"autoApprove": ["c"], "trust": True},
    }
    lab.load({"mcpServers": servers}, trusted=["mine"])
    assert [lab.call(name, {}, agent="bot").status for name in "ac"] == ["ok", "pending"]
    lab.tool(lab.tools()[0], timeout=7)
    lab.remove("b")
    assert_ok(lab.call("change", {}))
    wait_until(lambda: "added" in list_tool_names(lab))
    assert list_tool_names(lab) == ["a", "change", "c", "added"]
    assert (lab.tools()[0].description, lab.tools()[0].settings.timeout) == ("Second.", 7)
    assert lab.call("a", {}, agent="bot").status == "pending"


def test_call_succeeds_after_idle_server_dies(lab):
    initial_processes = list_descendants()
    lab.load(build_paged_server("a", "flood"))
    assert lab.call("a", {}).ok
    (server,) = list_descendants() - initial_processes
    server.kill()
    wait_until(lambda: lab._registry.find_version("a").executor._connection._session.error)
    assert lab.call("a", {}).ok
    assert "16 MiB" in assert_error(lab.call("flood", {}))
    assert lab.call("a", {}).ok


def test_remote_document_cannot_start_servers(lab):
    with RecordingHttpServer(
        lambda *_: (200, {}, {"mcpServers": {"one": build_paged_server("a")}})
    ) as http_server:
        with pytest.raises(InputError, match="only local files"):
            lab.load(http_server.url + "/servers.json")
        http_server.set_response(401)
        with pytest.raises(InputError, match="401 Unauthorized"):
            lab.load(http_server.url + "/mcp")


@pytest.mark.parametrize(
    ("extra", "source"), [("mcp", PROBE_SERVER), ("grpc", str(SERVERS_DIRECTORY / "probe.proto"))]
)
def test_missing_package_error_gives_install_command(lab, monkeypatch, extra, source):
    for name in list(sys.modules):
        if name.startswith(
            (f"reachlab.sources.services.{extra}", f"reachlab.executors.{extra}", f"{extra}.")
        ):
            monkeypatch.delitem(sys.modules, name)
    # Importing the subpackage again rebinds this attribute, so monkeypatch must restore it too.
    monkeypatch.delattr(f"reachlab.executors.{extra}", raising=False)
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(MissingDependencyError, match=rf'pip install ".\[{extra}\]"'):
        lab.load(source)


def test_startup_timeout_stops_server_and_reports_stderr(lab, monkeypatch):
    monkeypatch.setattr("reachlab.executors.mcp.connection.START_TIMEOUT_SECONDS", 0.5)
    initial_processes = list_descendants()
    with pytest.raises(InputError, match=r"did not respond within 0.5 s.*Please sign in"):
        lab.load({"command": "sh", "args": ["-c", "echo Please sign in >&2; sleep 600"]})
    assert wait_for_exit(list_descendants() - initial_processes)


@pytest.mark.parametrize(
    ("tools", "expected_names"),
    [
        ({"ping": "Check it."}, ["ping"]),
        ({"ping": {"description": ""}}, ["ping"]),
        ({"sandbox": "docker"}, []),
    ],
)
def test_tools_key_next_to_mcp_servers_is_read_only_if_it_defines_tools(lab, tools, expected_names):
    lab.load({"tools": tools, "mcpServers": {"one": build_paged_server("a")}})
    assert list_tool_names(lab) == [*expected_names, "a"]


@pytest.mark.parametrize("settings", [{"isolation": "sandbox"}, {"network": False}, {"memory_mb": 64}])
def test_unenforceable_isolation_setting_is_rejected(lab, settings):
    with pytest.raises(InputError, match="cannot be enforced for an executor of kind 'mcp'"):
        lab.load(build_paged_server("a"), settings=settings)
