"""Executing a notebook cell again withdraws the tickets of the runs that it left waiting."""

from types import SimpleNamespace
from uuid import uuid4

import pytest

import reachlab as rl
from tests.support.fake_openai_server import build_tool_call


@pytest.fixture
def start_cell(monkeypatch):
    """Return a function that makes the following code part of a new execution of a cell."""

    def start_execution(cell_id, code="lab.run(query)"):
        request = {"msg_id": uuid4().hex, "metadata": {"cellId": cell_id}, "content": {"code": code}}
        shell = SimpleNamespace(kernel=SimpleNamespace(get_parent=lambda: request))
        monkeypatch.setattr("IPython.get_ipython", lambda: shell)

    return start_execution


@pytest.mark.parametrize("cell_ids", [("first", "second"), (None, None)])
def test_rerun_withdraws_only_that_cells_tickets(lab, sample_tools, start_server, start_cell, cell_ids):
    model = start_server(lambda _: build_tool_call("send_mail", to="ann")).create_model()
    start_cell(cell_ids[0])
    with rl.Lab(lab.folder) as lab_before_restart:
        sample_tools.register_tools(lab_before_restart)
        old_runs = [lab_before_restart.run("Mail Ann.", model, show=False) for _ in range(2)]
    start_cell(cell_ids[1], "another_cell()")
    other_run = lab.run("Mail Ann.", model, show=False)
    assert len(lab.approvals()) == 3

    start_cell(cell_ids[0])
    new_run = lab.run("Mail Ann.", model, show=False)
    assert [ticket.id for ticket in lab.approvals()] == [other_run.ticket, new_run.ticket]
    for old_run in old_runs:
        assert "withdrawn" in lab.approve(old_run.ticket).error
        ticket = lab.ticket(old_run.ticket)
        assert (ticket.state, ticket.decided_by, lab.trace(old_run.id).status) == (
            "withdrawn",
            None,
            "cancelled",
        )
        assert ticket.id in repr(new_run)
    assert (sample_tools.sent, lab.approvals().resumable_runs) == ([], [])
