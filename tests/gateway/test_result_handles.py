import pytest


@pytest.fixture
def large_result(granted_lab):
    granted_lab.tool(lambda: {"to": "ann", "body": "word " * 2000}, name="draft", read_only=True)
    granted_lab.grant("draft", "bot")
    return granted_lab.call("draft", agent="bot")


def test_large_result_has_a_preview_and_readable_pages(granted_lab, large_result):
    preview = granted_lab._gateway.format_result_text(large_result)
    assert len(preview) < 1400
    assert large_result.handle in preview
    pages = [
        granted_lab._gateway.format_result_text(
            granted_lab.call("read_result", {"handle": large_result.handle, "offset": offset}, "bot")
        )
        for offset in range(0, len(large_result.encoded), 3000)
    ]
    assert "".join(page.rpartition("\n")[0] for page in pages) == large_result.encoded


def test_schema_rules_and_approval_use_the_resolved_handle(granted_lab, large_result, sent_mails):
    assert granted_lab.call("send", {"to": large_result.handle}, "bot").status == "invalid"
    assert granted_lab.call("send", {"to": f"{large_result.handle}/cc"}, "bot").status == "invalid"
    granted_lab.grant("send", "bot", rules="to == 'ann'")
    assert granted_lab.call("send", {"to": f"{large_result.handle}/body"}, "bot").status == "denied"
    ticket = granted_lab.call(
        "send", {key: f"{large_result.handle}/{key}" for key in large_result.value}, "bot"
    ).ticket
    assert granted_lab.ticket(ticket).arguments == large_result.value
    assert (granted_lab.approve(ticket).ok, sent_mails) == (True, ["ann"])


@pytest.mark.parametrize("agent", ["other", "owner"])
def test_handle_of_another_agent_is_denied(granted_lab, large_result, agent):
    granted_lab.grant("*", "other")
    assert granted_lab.call("read_result", {"handle": large_result.handle}, agent).status == "denied"
    assert granted_lab.call("get_rate", {"base": f"{large_result.handle}/to"}, agent).status == "denied"


def test_handle_of_redacted_result_is_rejected(granted_lab):
    granted_lab.secret("hunter22")
    handle = granted_lab.approve(granted_lab.call("send", {"to": "hunter22"}, "bot")).handle
    assert "contained a secret" in granted_lab.call("get_rate", {"base": handle}, "bot").error
