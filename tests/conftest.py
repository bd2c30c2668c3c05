"""Gateway fixtures that several test directories share."""

import sqlite3
from contextlib import ExitStack, closing

import pytest

import reachlab as rl


@pytest.fixture
def sent_mails():
    """The recipients, and any passwords, of the calls that the `send` tool executed."""
    return []


@pytest.fixture
def register_tools(sent_mails):
    def register_on_lab(lab, **settings):
        @lab.tool(read_only=True)
        def get_rate(base: str, quote: str = "CNY") -> float:
            """Get an exchange rate."""
            return 7.1

        @lab.tool(**settings)
        def send(to: str, body: str = "", password: str = "") -> str:
            """Send a mail."""
            sent_mails.append((to, password) if password else to)
            return f"sent to {to}"

        return lab

    return register_on_lab


@pytest.fixture
def granted_lab(lab, register_tools):
    """A lab with a read-only tool and one that is not, both granted to `bot`."""
    lab.grant(["get_rate", "send"], "bot")
    return register_tools(lab)


@pytest.fixture
def reopen_lab(lab):
    """Open another `Lab` on the same directory, as another kernel would."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(rl.Lab(lab.folder))


@pytest.fixture
def read_log(lab):
    def read_rows():
        with closing(sqlite3.connect(lab.folder / "lab.sqlite")) as connection:
            connection.row_factory = sqlite3.Row
            return [dict(row) for row in connection.execute("SELECT * FROM call_log ORDER BY id")]

    return read_rows
