"""Fixtures for the reports of a comparison. A fake server replaces the model."""

import pytest

from tests.support.browser import launch_browser, open_page
from tests.support.fake_openai_server import FakeOpenAIServer
from tests.support.scripted_selection import select_by_script

TOOLS = {"weather": "Vague weather.", "air": "Vague air.", "rate": "Vague rate."}


@pytest.fixture
def lab(lab):
    lab.load(TOOLS)
    lab.variant("new", {"air": "NEW air."})
    return lab


@pytest.fixture(scope="package")
def server():
    with FakeOpenAIServer(select_by_script, record=False) as server:
        yield server


@pytest.fixture
def model(server):
    return server.create_model(retries=0)


@pytest.fixture(scope="module")
def browser(program):
    with launch_browser(program("chromium", "chromium-browser", "google-chrome")) as browser:
        yield browser


@pytest.fixture
def page(browser):
    with open_page(browser) as page:
        yield page
