import asyncio
from urllib.parse import quote

import pandas as pd
import pytest
from pydantic import BaseModel, SecretStr

from reachlab.gateway.call import Call

SECRET = 'zq81xk "pä/ss\\ vw73'


@pytest.fixture
def has_leak(lab):
    """Whether any part of the secret is in the lab's files, or in any view of the results."""

    def search_for_secret(*results):
        views = [
            (
                result,
                result.to_dict(),
                result._repr_html_(),
                result.encoded,
                lab._gateway.format_result_text(result),
            )
            for result in results
        ]
        files = b"".join(file.read_bytes() for file in lab.folder.glob("lab.sqlite*"))
        return any(fragment in f"{views}{files}{lab.approvals()}" for fragment in ("zq81xk", "vw73"))

    return search_for_secret


@pytest.mark.parametrize("source", ["declared", "environment", "address", "executor"])
def test_known_secret_is_redacted_in_files_and_displays(lab, monkeypatch, has_leak, source):
    @lab.tool
    def return_secret(mode: int, text: str = ""):
        if mode == 0:
            raise ValueError(f"401 for {SECRET!r} at /?key={quote(SECRET)}")
        return [{SECRET: SECRET}, pd.DataFrame({"a": [SECRET]}), SECRET.encode(), text][mode - 1]

    lab.call("return_secret", {"mode": 4})
    if source == "declared":
        lab.secret(SECRET)
    elif source == "environment":
        monkeypatch.setenv("ACME_API_KEY", SECRET)
    elif source == "address":
        monkeypatch.setenv("DATABASE_URL", f"postgresql://me:{quote(SECRET, '')}@localhost/db")
    else:
        lab._registry.find_version("return_secret").executor.get_secrets = lambda: [SECRET]
    results = [
        lab.call("return_secret", {"mode": mode, "text": SECRET})
        for mode in (0, 1, 2, 3, 4, "x" * 70 + SECRET)
    ]
    assert [result.status for result in results] == ["error", "ok", "ok", "ok", "ok", "invalid"]
    assert not has_leak(*results, lab.call(SECRET))


def test_non_credential_environment_variables_are_not_redacted(granted_lab, monkeypatch):
    for name in ("TOKENIZERS_PARALLELISM", "KEYBOARD", "API_KEY_FILE", "AUTHOR"):
        monkeypatch.setenv(name, "ordinary-words")
    assert granted_lab.call("send", {"to": "ordinary-words"}).value == "sent to ordinary-words"


def test_secret_arguments_are_redacted_at_any_depth_and_in_rejected_calls(lab, has_leak):
    class Login(BaseModel):
        pin: SecretStr

    @lab.tool
    def check_login(logins: list[Login] | None):
        return logins[0].pin.get_secret_value() == SECRET, logins[0].pin.get_secret_value()

    arguments = {"logins": [{"pin": SECRET}]}
    result = lab.call("check_login", arguments, request_id="r")
    assert (result.value, result.to_dict()["value"]) == ((True, SECRET), [True, "[secret]"])
    rejected_results = [
        lab.call("check_login", arguments, "stranger"),
        lab.call("check_login", {"logins": [{"pin": [SECRET]}]}),
        lab.call("check_logni", {"password": SECRET}),
    ]
    assert not has_leak(result, *rejected_results)


def test_edited_call_keeps_its_exact_secret(granted_lab, sent_mails, has_leak):
    call = Call("send", {"to": "a", "password": SECRET}, by_model=True, request=f"Log in with {SECRET}")
    pending = asyncio.run(granted_lab._gateway.call_tool(call))
    assert not has_leak(pending)
    result = granted_lab.approve(pending.ticket, granted_lab.ticket(pending.ticket).arguments | {"to": "b"})
    assert sent_mails == [("b", SECRET)]
    assert not has_leak(result)


def test_secret_must_be_supplied_again_after_restart(
    granted_lab, register_tools, reopen_lab, sent_mails, has_leak
):
    ticket = granted_lab.call("send", {"to": "a", "password": SECRET}, "bot").ticket
    granted_lab.close()
    lab = register_tools(reopen_lab())
    deferred = lab.approve(ticket)
    assert (deferred.status, "pass the complete arguments" in deferred.error) == ("pending", True)
    assert lab.approve(ticket, {"to": "b", "password": "[secret]"}).status == "invalid"
    assert lab.approve(ticket, {"to": "a", "password": SECRET}).ok
    assert sent_mails == [("a", SECRET)]
