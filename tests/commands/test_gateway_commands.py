import shlex

import pytest

import reachlab as rl
from reachlab.commands.command import CommandContext
from reachlab.commands.parser import CommandParser


@pytest.fixture
def run_command(granted_lab):
    parser = CommandParser("reachlab", "reachlab.commands")

    def run_line(line, cell_body=None):
        if isinstance(parsed := parser.parse_command(shlex.split(line)), str):
            return parsed
        context = CommandContext(granted_lab, cell_body)
        result = parsed.execute(context)
        run_line.failed = context.failure_message is not None
        return result

    return run_line


def test_call_parses_pairs_by_schema_and_accepts_json(granted_lab, run_command):
    @granted_lab.tool
    def send_parcel(code: str, count: int):
        return [code, count]

    assert run_command("call send_parcel code=10115 count=2").value == ["10115", 2]
    assert run_command("""call send_parcel '{"code": "a", "count": 1}'""").value == ["a", 1]
    assert run_command("call send_parcel", '{"code": "a", "count": 1}').value == ["a", 1]
    assert (run_command("call send_parcel code=a count=many").status, run_command.failed) == ("invalid", True)
    with pytest.raises(rl.InputError, match="not JSON"):
        run_command("call send_parcel {code}")
    assert "%%reach cell" in " ".join(run_command("call --help").split())


def test_tickets_are_listed_edited_and_decided(run_command, sent_mails):
    first, second = (run_command("call send to=ann body=hi --agent bot").ticket for _ in range(2))
    assert [ticket.id for ticket in run_command("approvals")] == [first, second]
    assert run_command(f"approve {first} to=bob --by me").arguments == {"to": "bob", "body": "hi"}
    assert "not today" in run_command(f"reject {second} not today").error
    assert (run_command(f"reject {first}").status, run_command.failed) == ("ok", True)
    assert (run_command(f"approvals {first}").decided_by, sent_mails) == ("me", ["bob"])


def test_permissions_are_changed_and_explained(run_command):
    run_command("agent ann --team finance")
    run_command("""grant get_rate --team finance --rule "base == 'USD'" """)
    assert [run_command(f"why get_rate base={currency} --agent ann").status for currency in ("USD", "X")] == [
        "ok",
        "denied",
    ]
    run_command("limit 5/minute --vendor acme")
    assert {"agent", "grant", "ban", "limit"} == set(
        run_command("ban get_rate --agent ann --seconds 60").kind
    )
    for line in ("unban get_rate --agent ann", "revoke get_rate --team finance", "limit none --vendor acme"):
        run_command(line)
    assert sorted(run_command("permissions").kind) == ["agent", "grant", "grant"]
    assert list(run_command("health").state) == ["healthy", "healthy"]
