"""The approval page, through the real HTTP server."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import reachlab as rl
from tests.support.fake_openai_server import FakeOpenAIServer, build_tool_call
from tests.support.sample_tools import DONE, SampleTools
from tests.support.waiting import wait_until
from tests.support.webhook_receiver import WebhookReceiver

APPROVE_FORM = {"decision": "approve", "name": "Ann"}


@pytest.fixture
def chat(lab, served_lab):
    with WebhookReceiver() as chat:
        lab.notify(chat.url, lab.server.url)
        yield chat


@pytest.fixture
def http_client():
    with httpx.Client(trust_env=False, verify=False, follow_redirects=True) as client:
        yield client


def create_ticket(lab, text="hello"):
    return lab.call("send", {"text": text}, "ann").ticket


def test_get_request_does_not_decide_ticket(lab, served_lab, chat, http_client):
    ticket = create_ticket(lab)
    page = http_client.get(chat.wait_for_link(), params=APPROVE_FORM, headers={"host": "tunnel.example"})
    other_statuses = [
        http_client.request(method, chat.wait_for_link()).status_code for method in ("HEAD", "PUT", "POST")
    ]
    assert (page.status_code, other_statuses, lab.ticket(ticket).state) == (200, [200, 405, 400], "open")
    assert (
        http_client.post(chat.wait_for_link(), data=APPROVE_FORM | {"reason": "x" * 20_000}).status_code
        == 413
    )
    assert (page.headers["referrer-policy"], page.headers["x-frame-options"]) == ("no-referrer", "DENY")
    assert "default-src 'none'" in page.headers["content-security-policy"]


def test_waiting_client_gets_result_but_not_approval_link(lab, served_lab, chat, http_client):
    with served_lab.create_client() as client, ThreadPoolExecutor() as pool:
        pending_response = pool.submit(client.post, "/v1/tools/send?wait=20", json={"text": "hello"})
        responses = list(
            pool.map(lambda _: http_client.post(chat.wait_for_link(), data=APPROVE_FORM), range(3))
        )
        outcome = pending_response.result().json()
        client_text = client.get(f"/v1/tickets/{outcome['ticket']}").text + client.get("/openapi.json").text
    assert (outcome["value"], served_lab.sent_texts, len(chat.posts)) == ("sent hello", ["hello"], 1)
    assert sorted(response.status_code for response in responses) == [200, 409, 409]
    assert lab.ticket(outcome["ticket"]).decided_by == "Ann (by link)"
    assert "/approve/" not in client_text + json.dumps(outcome)


def test_page_reloads_until_it_shows_the_outcome(lab, chat, http_client):
    release_event = threading.Event()

    def wipe() -> None:
        """Wipe the disk."""
        release_event.wait(30)
        raise OSError("The disk is <busy>.")

    with rl.Lab(lab.folder) as caller_lab:
        caller_lab.tool(wipe, approval=True)
        caller_lab.call("wipe")
    link = chat.wait_for_link()
    assert "refresh" not in http_client.get(link).headers
    page = http_client.post(link, data=APPROVE_FORM)
    assert "has not run yet" in page.text and "refresh" in page.headers
    lab.tool(wipe, approval=True)
    wait_until(lambda: "The call is running" in http_client.get(link).text)
    release_event.set()
    wait_until(lambda: "refresh" not in http_client.get(link).headers)
    page = http_client.get(link)
    assert "did not succeed" in page.text and "The disk is &lt;busy&gt;." in page.text


def test_rejection_is_final_and_caller_gets_reason(lab, served_lab, chat, http_client):
    ticket = create_ticket(lab)
    assert (
        "Rejected"
        in http_client.post(chat.wait_for_link(), data={"decision": "reject", "reason": "Not today"}).text
    )
    assert http_client.post(chat.wait_for_link(), data=APPROVE_FORM).status_code == 409
    assert ("Not today" in lab.outcome(ticket).error, served_lab.sent_texts) == (True, [])


def test_tampered_expired_or_revoked_link_is_rejected(lab, served_lab, chat, http_client):
    first_ticket, link = create_ticket(lab), chat.wait_for_link()
    lab.notify(chat.url, lab.server.url, link_seconds=0.001)
    second_ticket, expired_link = create_ticket(lab, "other"), chat.wait_for_link(1)
    expires_at = link.split("-")[1]
    tampered_links = [
        link.replace(first_ticket, second_ticket),
        link.replace(expires_at, str(int(expires_at) + 1)),
        link[:-1],
        f"{link}é",
    ]
    assert [
        http_client.post(tampered_link, data=APPROVE_FORM).status_code for tampered_link in tampered_links
    ] == [404] * 4
    time.sleep(0.002)
    assert (
        http_client.post(expired_link, data=APPROVE_FORM).status_code,
        "other" in http_client.get(expired_link).text,
    ) == (410, False)
    assert http_client.get(link).status_code == 200
    lab.notify(None)
    assert (http_client.post(link, data=APPROVE_FORM).status_code, len(lab.approvals())) == (404, 2)


@pytest.mark.browser
def test_run_resumes_after_approval_in_mobile_browser(lab, chat, program, tmp_path):
    from playwright.sync_api import sync_playwright

    to = "<script>alert(1)</script> ann\u202e\u200b@example.com " + "long" * 30
    with (
        rl.Lab(lab.folder) as notebook_lab,
        FakeOpenAIServer(build_tool_call("send_mail", to=to), DONE) as model_server,
    ):
        sample_tools = SampleTools().register_tools(notebook_lab)
        run = notebook_lab.run("Mail Ann the <b>report</b>.", model_server.create_model())
        ticket = lab.ticket(run.ticket)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=program("chromium", "chromium-browser"))
            phone = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}
            page = browser.new_page(java_script_enabled=False, **phone)
            page.goto(chat.wait_for_link())
            assert "<script>alert(1)</script> ann\\u202e\\u200b@" in page.inner_text(".rl-arguments")
            boxes = [button.bounding_box() for button in page.locator("button").all()]
            assert [box["height"] >= 44 and box["x"] + box["width"] <= 360 for box in boxes] == [True, True]
            page.get_by_label("Your name").fill("Zoë")
            page.get_by_label("Your name").press("Enter")
            page.screenshot(path=tmp_path / "phone.png", full_page=True)
            assert (lab.ticket(ticket.id).state, run.status) == ("open", "waiting")
            page.get_by_role("button", name="Approve").tap()
            page.get_by_role("heading", name="Approved. The call succeeded").wait_for()
            details = page.inner_text(".rl-details")
            assert "by Zoë (by link)" in details and 'ok: "sent to <script>' in details
            assert page.locator("button").count() == 0
            browser.close()
        wait_until(lambda: run.status == "answered")
    assert sample_tools.sent == [to]
