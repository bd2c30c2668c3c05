import subprocess
import sys
import time

import pytest

import reachlab as rl
from tests.support.waiting import wait_until

USD = {"base": "USD"}


def test_calls_are_denied_until_granted(lab, register_tools, read_log):
    register_tools(lab)
    assert lab.call("get_rate", USD, agent="stranger").status == "denied"
    lab.agent("ann", team="finance")
    assert lab.call("get_rate", USD, agent="ann").status == "denied"
    lab.grant("get", team="finance")
    assert lab.call("get_rate", USD, agent="ann").status == "denied"
    lab.grant("get_*", team="finance")
    assert lab.call("get_rate", USD, agent="ann").value == 7.1
    lab.revoke("get_*", team="finance")
    assert lab.call("get_rate", USD, agent="ann").status == "denied"
    assert [row["cause"] for row in read_log()] == ["identity", "grant", "grant", None, "grant"]


def test_conversation_grant_applies_only_to_that_conversation(lab, register_tools):
    register_tools(lab).grant("get_rate", "ann", conversation="c1")
    callers = [("ann", "c1"), ("ann", "c2"), ("ann", None), ("bob", "c1")]
    assert [
        lab.call("get_rate", USD, agent, conversation=conversation).ok for agent, conversation in callers
    ] == [True, False, False, False]
    assert [list(lab._gateway.get_allowed_tools(agent, conversation)) for agent, conversation in callers] == [
        ["get_rate"],
        [],
        [],
        [],
    ]


def test_unknown_tool_error_suggests_only_allowed_tools(lab, register_tools):
    register_tools(lab).grant("send", "bot")
    assert "Did you mean 'get_rate'?" in lab.call("get_rat").error
    assert "get_rate" not in lab.call("get_rat", agent="bot").error
    assert lab.call("\ud800" * 10_000).status == "invalid"


def test_ban_overrides_grant_until_it_expires(granted_lab, monkeypatch):
    granted_lab.ban("get_rate", "bot", seconds=600, reason="too many calls")
    result = granted_lab.call("get_rate", USD, "bot")
    assert (result.status, "too many calls" in result.error, 0 < result.retry_after <= 600) == (
        "denied",
        True,
        True,
    )
    assert list(granted_lab._gateway.get_allowed_tools("bot")) == ["send"]
    assert granted_lab.call("get_rate", USD).ok
    future_time = time.time() + 601
    monkeypatch.setattr(time, "time", lambda: future_time)
    assert granted_lab.call("get_rate", USD, "bot").ok
    granted_lab.ban("*")
    assert granted_lab.call("get_rate", USD).status == "denied"
    granted_lab.unban("*")
    assert granted_lab.call("get_rate", USD).ok


def test_policy_change_propagates_to_other_labs_and_processes(granted_lab, reopen_lab):
    assert granted_lab.call("get_rate", USD, "bot").ok
    reopen_lab().ban("get_rate", "bot")
    assert granted_lab.call("get_rate", USD, "bot").status == "denied"
    code = "import sys, reachlab; reachlab.Lab(sys.argv[1]).unban('get_rate', 'bot')"
    subprocess.run([sys.executable, "-c", code, granted_lab.folder], check=True)
    wait_until(lambda: granted_lab.call("get_rate", USD, "bot").ok)


def test_rules_use_defaults_and_apply_despite_wildcard_grant(granted_lab):
    granted_lab.grant("*", "bot")
    granted_lab.grant("get_rate", "bot", rules="base in ['USD', 'EUR'] && args.quote == 'CNY'")
    assert granted_lab.call("get_rate", USD, "bot").ok
    result = granted_lab.call("get_rate", {"base": "GBP"}, "bot")
    assert result.status == "denied"
    assert "base in ['USD', 'EUR']" in result.error


@pytest.mark.parametrize("rule", ["nothing == 1", "args.nothing == 1", "to", "to > 3"])
@pytest.mark.parametrize("setting", ["rules", "approval"])
def test_rule_evaluation_error_denies_the_call(granted_lab, register_tools, sent_mails, setting, rule):
    assert register_tools(granted_lab, **{setting: rule}).call("send", {"to": "a"}, "bot").status == "denied"
    assert sent_mails == []


def test_invalid_or_ineffective_change_raises_input_error(granted_lab, register_tools):
    for invalid_change in (
        lambda: granted_lab.grant("send"),
        lambda: granted_lab.grant("send", "bot", rules="to = 'a'"),
        lambda: granted_lab.revoke("send", "bto"),
        lambda: granted_lab.unban("send"),
        lambda: granted_lab.ban("send", seconds=0),
        lambda: granted_lab.limit("often"),
        lambda: granted_lab.limit(None, tool="send"),
        lambda: granted_lab.call("send", agent=None),
        lambda: register_tools(granted_lab, confine={"too": "."}),
    ):
        with pytest.raises(rl.InputError):
            invalid_change()
    with pytest.warns(UserWarning, match="Did you mean 'send'"):
        granted_lab.ban("sned")


def test_path_outside_confined_directory_is_denied(lab, tmp_path):
    data_directory = tmp_path / "data"
    data_directory.mkdir()
    (data_directory / "out").symlink_to(tmp_path)
    (data_directory / "loop").symlink_to("loop")

    @lab.tool(confine={"path": data_directory})
    def locate(path: str | list[str] = "../default"):
        return path

    assert lab.call("locate", {"path": "a/../b.txt"}).value == str(data_directory / "b.txt")
    assert lab.call("locate", {"path": [str(data_directory / "c")]}).value == [str(data_directory / "c")]
    for path in ("../x", str(tmp_path / "data2"), "out/x", "loop/../out/x", ["a", "../x"]):
        assert lab.call("locate", {"path": path}).status == "denied", path
    assert lab.call("locate").status == "denied"
    assert lab.call("locate", {"path": "a\0b"}).status == "invalid"


def test_why_matches_call_status_and_logs_nothing(granted_lab, read_log):
    granted_lab.grant("get_rate", "bot", rules="base == 'USD'")
    calls = [
        ("get_rate", USD),
        ("get_rate", {"base": "X"}),
        ("get_rate", {}),
        ("send", {"to": "a"}),
        ("x", {}),
    ]
    explanations = [granted_lab.why(*call, agent="bot") for call in calls]
    assert read_log() == []
    assert [explanation.status for explanation in explanations] == [
        granted_lab.call(*call, "bot").status for call in calls
    ]
    assert "granted to agent 'bot'" in repr(explanations[0])
    assert "base == 'USD'" in repr(granted_lab.why("get_rate", agent="bot"))
    assert "<i>" not in granted_lab.why("<i>")._repr_html_()


def test_reloaded_spec_replaces_only_its_own_policy(granted_lab):
    def list_allowed_agents():
        return [
            agent for agent in ("ann", "bob", "cy", "bot") if granted_lab.why("get_rate", USD, agent=agent)
        ]

    granted_lab._tool_loader.load_policy(
        {"ann": {"tools": ["*"], "rules": {"get_rate": "base == 'USD'"}}}, None, "a.yaml"
    )
    granted_lab._tool_loader.load_policy({"bob": ["get_rate"]}, {"vendors": {"acme": "5/s"}}, "b.yaml")
    assert list_allowed_agents() == ["ann", "bob", "bot"]
    assert not granted_lab.why("get_rate", {"base": "X"}, agent="ann")
    with pytest.raises(rl.InputError, match=r"a\.yaml: limits\.tools\.send"):
        granted_lab._tool_loader.load_policy({"cy": ["get_rate"]}, {"tools": {"send": "lots"}}, "a.yaml")
    assert list_allowed_agents() == ["ann", "bob", "bot"]
    granted_lab._tool_loader.load_policy({"cy": ["get_rate"]}, None, "a.yaml")
    assert list_allowed_agents() == ["bob", "cy", "bot"]
    with pytest.raises(rl.InputError, match=r"comes from b\.yaml"):
        granted_lab.revoke("get_rate", "bob")


@pytest.mark.parametrize("scope", [{"agent": "bot"}, {"tool": "send"}, {"vendor": "post"}])
def test_rate_limit_applies_across_labs_and_sets_retry_after(
    granted_lab, register_tools, reopen_lab, sent_mails, scope
):
    labs = [register_tools(lab, approval=False, vendor="post") for lab in (granted_lab, reopen_lab())]
    granted_lab.limit("2/hour", **scope)
    assert granted_lab.call("send", {}, "bot").status == "invalid"
    results = [labs[index % 2].call("send", {"to": "a"}, "bot") for index in range(3)]
    assert [result.status for result in results] == ["ok", "ok", "limited"]
    assert 3000 < results[2].retry_after <= 3600
    assert granted_lab.call("get_rate", USD).ok
    granted_lab.limit(None, **scope)
    assert granted_lab.call("send", {"to": "a"}, "bot").ok
    assert len(sent_mails) == 3


def test_rate_limit_uses_sliding_window(granted_lab):
    now = 0
    granted_lab._gateway._pipeline.rate_limiter._clock = lambda: now
    granted_lab._gateway.set_default_rate("2/10 seconds")
    observed = []
    for now in (0, 6, 9, 10, 12, 16):  # noqa: B007
        observed.append(granted_lab.call("get_rate", USD, "bot").retry_after)
    assert observed == [None, None, 1, None, 4, None]


def test_misspelled_name_warns_with_suggestion(granted_lab, recwarn):
    granted_lab.agent("clerk", team="finance")
    (
        granted_lab.grant(["get_*", "refund"], "clerk2"),
        granted_lab.ban("send", "owner"),
        granted_lab.limit("9/s", agent="clerk"),
    )
    assert not recwarn
    for suggestion, misspelled_change in [
        ("clerk", lambda: granted_lab.ban("send", "clrek")),
        ("finance", lambda: granted_lab.ban("get_*", team="finanse")),
        ("send", lambda: granted_lab.grant("snd", "clerk")),
        ("send", lambda: granted_lab.limit("1/minute", tool="snd")),
        ("clerk", lambda: granted_lab.limit("1/minute", agent="clrek")),
    ]:
        with pytest.warns(UserWarning, match=f"Did you mean '{suggestion}'"):
            misspelled_change()
