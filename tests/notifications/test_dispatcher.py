"""Webhooks, and posts to a chat."""

import json
import logging
import re
import time
from contextlib import ExitStack
from email.utils import formatdate

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

import reachlab as rl
from reachlab.notifications.http_post import post_json
from tests.support.waiting import wait_until
from tests.support.webhook_receiver import WebhookReceiver

SERVER = "http://127.0.0.1:8750"
MARKUP_TEXT = (
    "<!channel> <@U1> @everyone #all <https://a.example|x> [x](https://a.example) www.a.example "
    "ann@a.example "
    'mailto:x 10.0.0.1/x &#64;here `x` "}], {link} \\ \u202e\n'
)


@pytest.fixture
def start_receiver():
    with ExitStack() as stack:
        yield lambda *statuses: stack.enter_context(WebhookReceiver(*statuses))


def list_delivery_states(lab):
    return list(lab.deliveries().state)


def test_task_events_are_signed_and_sent_only_to_the_agent_webhook(granted_lab, start_receiver):
    bot_receiver, owner_receiver = start_receiver(), start_receiver()
    secret, owner_secret = (
        granted_lab.webhook("bot", bot_receiver.url),
        granted_lab.webhook("owner", owner_receiver.url),
    )
    assert granted_lab.webhook("bot", bot_receiver.url) == secret
    tasks = [
        granted_lab.submit("get_rate", {"base": "USD"}, "bot").wait(),
        granted_lab.submit("send", {"to": 5, "password": "hunter2!"}, "bot"),
        granted_lab.submit("send", {"to": "ann"}, "bot").cancel(),
    ]
    posts = [bot_receiver.wait_for_post(index) for index in range(3)]
    events = {
        event["data"]["id"]: event
        for event in (Webhook(secret).verify(post.body, post.headers) for post in posts)
    }
    assert [events[task.id]["type"] for task in tasks] == ["task.succeeded", "task.failed", "task.cancelled"]
    with pytest.raises(WebhookVerificationError):
        Webhook(owner_secret).verify(posts[0].body, posts[0].headers)
    granted_lab.close()
    assert (len(bot_receiver.posts), owner_receiver.posts) == (3, [])
    assert not any("hunter2" in post.body or secret in post.body for post in posts)


def test_redirected_webhook_is_retried_after_restart_with_same_id_and_path(
    granted_lab, start_receiver, reopen_lab
):
    receiver = start_receiver(307)
    secret = granted_lab.webhook("owner", receiver.url)
    granted_lab.submit("get_rate", {"base": "USD"}).wait()
    granted_lab.close()
    assert len(receiver.posts) == 1
    reopened_lab = reopen_lab()
    first, second = receiver.wait_for_post(0), receiver.wait_for_post(1)
    assert (first.path, first.body, first.headers["webhook-id"]) == (
        second.path,
        second.body,
        second.headers["webhook-id"],
    )
    assert Webhook(secret).verify(second.body, second.headers)["data"]["status"] == "SUCCEEDED"
    wait_until(lambda: list_delivery_states(reopened_lab) == ["sent"])


@pytest.mark.parametrize(("statuses", "attempts"), [((410,), 1), ((None, 500), 2)])
def test_webhook_fails_after_410_or_max_attempts(
    granted_lab, start_receiver, monkeypatch, statuses, attempts
):
    monkeypatch.setattr("reachlab.notifications.dispatcher.MAX_ATTEMPTS", 2)
    receiver = start_receiver(*statuses)
    granted_lab.webhook("owner", receiver.url)
    granted_lab.submit("get_rate", {"base": "USD"})
    wait_until(lambda: list_delivery_states(granted_lab) == ["failed"])
    assert len(receiver.posts) == attempts


def test_removed_webhook_is_not_retried(granted_lab, start_receiver):
    receiver = start_receiver(500)
    granted_lab.webhook("owner", receiver.url)
    granted_lab.submit("get_rate", {"base": "USD"})
    receiver.wait_for_post()
    granted_lab.webhook("owner", None)
    wait_until(lambda: list_delivery_states(granted_lab) == ["dropped"])
    assert len(receiver.posts) == 1


def test_ticket_from_any_lab_is_posted_once(lab, register_tools, reopen_lab, start_receiver):
    chat, other_lab = start_receiver(), register_tools(reopen_lab(), approval=True)
    lab.notify(chat.url, SERVER)
    for _ in range(2):
        ticket = other_lab.call("send", {"to": "ann", "password": "hunter2!"}, request_id="a").ticket
    reopen_lab().close()
    other_lab.close()
    lab.close()
    (post,) = chat.posts
    assert f"<{SERVER}/approve/{ticket}-" in json.loads(post.body)["text"]
    assert '"to": "ann"' in json.loads(post.body)["blocks"][0]["text"]["text"]
    assert "hunter2" not in post.body


@pytest.mark.parametrize("template", [None, '{"content": "{text} {link}", "fields": ["{arguments}", 1]}'])
def test_model_text_cannot_inject_mentions_links_or_json(granted_lab, start_receiver, template):
    chat = start_receiver()
    granted_lab.notify(chat.url, SERVER, template=template)
    granted_lab.call("send", {"to": MARKUP_TEXT, "body": "x" * 50_000}, "bot")
    message = json.loads(chat.wait_for_post().body)
    text = message["content"] if template else message["blocks"][0]["text"]["text"]
    assert text.count(chat.wait_for_link()) == bool(template)
    assert ("everyone" in text, len(text) < 2000) == (True, True)
    assert not re.search(
        r"[<>@#&`\[\]\u202e\n]|\w:\S|\w\.[a-z]|\d\.\d\.\d", text.replace(chat.wait_for_link(), "")
    )


def test_chat_url_and_links_are_redacted_in_results_and_logs(
    granted_lab, start_receiver, reopen_lab, caplog, read_log
):
    caplog.set_level(logging.DEBUG)
    chat = start_receiver(500)
    granted_lab.notify(chat.url, SERVER)
    pending = granted_lab.call("send", {"to": "ann"}, "bot")
    link, other_lab = chat.wait_for_link(), reopen_lab()
    other_lab.tool(lambda: f"{chat.url} got {link}", name="read_chat", description="Read.", read_only=True)
    other_lab.grant("read_chat", "bot")
    read_result = other_lab.call("read_chat", agent="bot")
    displayed = repr(
        [
            read_result,
            pending.to_dict(),
            granted_lab.ticket(pending.ticket).to_dict(),
            granted_lab.deliveries(),
        ]
    )
    granted_lab.close()
    assert ("status was 500" in caplog.text, read_result.ok) == (True, True)
    assert not any(secret in displayed + caplog.text + repr(read_log()) for secret in (link, "private-part"))


def test_unconfirmed_chat_post_is_not_retried(granted_lab, start_receiver):
    chat = start_receiver(None)
    granted_lab.notify(chat.url, SERVER)
    granted_lab.call("send", {"to": "ann"}, "bot")
    wait_until(lambda: list_delivery_states(granted_lab) == ["failed"])
    assert len(chat.posts) == 1


@pytest.mark.parametrize(
    ("configure", "expected_message"),
    [
        (lambda lab: lab.webhook("bto", SERVER), "Did you mean 'bot'"),
        (lambda lab: lab.webhook("", SERVER), "no agent"),
        (lambda lab: lab.webhook("bot", "file:///hook"), "must begin with http"),
        (lambda lab: lab.webhook("bot", "http://127.0.0.1:99999"), "must begin with http"),
        (lambda lab: lab.webhook("bot", SERVER, "short"), "24 to 64 bytes"),
        (lambda lab: lab.notify(SERVER), "approvers can reach"),
        (lambda lab: lab.notify(SERVER, f"{SERVER}/|>"), "server URL"),
        (lambda lab: lab.notify(SERVER, SERVER, template="{link}"), "not JSON"),
        (lambda lab: lab.notify(SERVER, SERVER, template={"a": "{lnk}"}), "Did you mean 'link'"),
        (lambda lab: lab.notify(SERVER, SERVER, template={"a": "{text}"}), "needs {link}"),
    ],
)
def test_invalid_setting_error_names_the_cause(granted_lab, configure, expected_message):
    with pytest.raises(rl.InputError, match=expected_message):
        configure(granted_lab)


@pytest.mark.parametrize(
    ("format_header", "expected_seconds"),
    [
        (lambda: "3600", 3600),
        (lambda: formatdate(time.time() + 3600, usegmt=True), 3600),
        (lambda: "999999999", 0),
        (lambda: "soon", 0),
    ],
    ids=["seconds", "date", "over the limit", "invalid"],
)
def test_retry_after_is_read_as_seconds_or_date(start_receiver, format_header, expected_seconds):
    receiver = start_receiver(503)
    receiver.response_headers["Retry-After"] = format_header()
    assert post_json(receiver.url, "{}", {}).retry_after == pytest.approx(expected_seconds, rel=0.01)


@pytest.mark.parametrize(
    ("status", "is_chat", "expected_state"),
    [(400, True, "failed"), (404, True, "failed"), (429, True, "sent"), (404, False, "sent")],
)
def test_permanent_client_error_stops_only_chat_retries(
    granted_lab, start_receiver, monkeypatch, status, is_chat, expected_state
):
    monkeypatch.setattr("reachlab.notifications.dispatcher.compute_backoff", lambda *_, **__: 0)
    receiver = start_receiver(status, 200)
    if is_chat:
        granted_lab.notify(receiver.url, SERVER)
        granted_lab.call("send", {"to": "ann"}, "bot")
    else:
        granted_lab.webhook("owner", receiver.url)
        granted_lab.submit("get_rate", {"base": "USD"})
    wait_until(lambda: list_delivery_states(granted_lab) == [expected_state])
    assert len(receiver.posts) == (1 if expected_state == "failed" else 2)
