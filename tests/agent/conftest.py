"""Fixtures for run tests: tools that record their calls, and a fake model server."""

from contextlib import ExitStack

import pytest

from tests.support.fake_openai_server import FakeOpenAIServer
from tests.support.sample_tools import SampleTools


@pytest.fixture
def sample_tools(lab):
    return SampleTools().register_tools(lab)


@pytest.fixture
def start_server():
    """Return a function that starts a `FakeOpenAIServer`, which stops when the test ends."""
    with ExitStack() as stack:
        yield lambda *replies, **options: stack.enter_context(FakeOpenAIServer(*replies, **options))
