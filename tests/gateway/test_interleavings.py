"""Calls, bans, decisions and restarts in any order, on two labs that share a directory."""

import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import reachlab as rl

AGENTS = ("ann", "bob")
agents, lab_indexes = st.sampled_from(AGENTS), st.integers(0, 1)
tools = st.sampled_from(["pay", "pay", "note"])


class GatewayStateMachine(RuleBasedStateMachine):
    """Models which calls should have executed, and compares that with the actual side effects."""

    def __init__(self):
        super().__init__()
        self.directory = tempfile.TemporaryDirectory()
        self.executed, self.expected = [], []
        self.granted, self.banned = set(), set()
        self.tickets, self.decided, self.submitted = {}, set(), set()
        self.labs = [self.open_lab(), self.open_lab()]

    def open_lab(self):
        lab = rl.Lab(self.directory.name)
        for name, approval in (("pay", None), ("note", False)):
            lab.tool(lambda call_id: self.executed.append(call_id), name=name, approval=approval)
        return lab

    def teardown(self):
        for lab in self.labs:
            lab.close()
        self.directory.cleanup()

    def is_allowed(self, agent):
        return agent in self.granted - self.banned

    def run_on_both_labs(self, action):
        with ThreadPoolExecutor(2) as thread_pool:
            return list(thread_pool.map(action, self.labs))

    @initialize()
    def open_first_ticket(self):
        self.toggle_grant(0, "ann")
        self.call_tool(0, "ann", "pay", 0, False)

    @rule(lab_index=lab_indexes, agent=agents)
    def toggle_grant(self, lab_index, agent):
        (self.labs[lab_index].revoke if agent in self.granted else self.labs[lab_index].grant)("*", agent)
        self.granted ^= {agent}

    @rule(lab_index=lab_indexes, agent=agents)
    def toggle_ban(self, lab_index, agent):
        (self.labs[lab_index].unban if agent in self.banned else self.labs[lab_index].ban)("*", agent)
        self.banned ^= {agent}

    @rule(lab_index=lab_indexes)
    def restart_lab(self, lab_index):
        self.labs[lab_index].close()
        self.labs[lab_index] = self.open_lab()

    @rule(
        lab_index=lab_indexes,
        agent=agents,
        tool=tools,
        request_index=st.integers(0, 3),
        is_concurrent=st.booleans(),
    )
    def call_tool(self, lab_index, agent, tool, request_index, is_concurrent):
        call_id = f"{agent} {tool} {request_index}"

        def make_call(lab):
            return lab.call(tool, {"call_id": call_id}, agent, request_id=f"{tool} {request_index}")

        results = self.run_on_both_labs(make_call) if is_concurrent else [make_call(self.labs[lab_index])]
        if not self.is_allowed(agent):
            assert {result.status for result in results} == {"denied"}
        elif call_id not in self.submitted:
            self.submitted.add(call_id)
            assert {result.status for result in results} == {"pending" if tool == "pay" else "ok"}
            if tool == "pay":
                (ticket,) = {result.ticket for result in results}
                self.tickets[ticket] = agent, call_id
            else:
                self.expected.append(call_id)

    @precondition(lambda self: self.tickets)
    @rule(
        lab_index=lab_indexes,
        offset_from_end=st.integers(0, 3),
        decision=st.sampled_from(["approve", "concurrent", "lab_without_tools", "reject"]),
    )
    def decide_ticket(self, lab_index, offset_from_end, decision):
        ticket = list(self.tickets)[-1 - offset_from_end % len(self.tickets)]
        agent, call_id = self.tickets[ticket]
        if decision == "lab_without_tools":
            with rl.Lab(self.directory.name) as lab_without_tools:
                lab_without_tools.approve(ticket)
            self.run_on_both_labs(lambda lab: lab.outcome(ticket))
        elif decision == "concurrent":
            self.run_on_both_labs(lambda lab: lab.approve(ticket))
        else:
            getattr(self.labs[lab_index], decision)(ticket)
        if ticket not in self.decided and decision != "reject" and self.is_allowed(agent):
            self.expected.append(call_id)
        self.decided.add(ticket)

    @invariant()
    def check_permitted_calls_run_once(self):
        assert Counter(self.executed) == Counter(self.expected)
        assert {ticket.id for ticket in self.labs[0].approvals()} == self.tickets.keys() - self.decided


TestInterleavings = GatewayStateMachine.TestCase
TestInterleavings.settings = settings(max_examples=25, stateful_step_count=30)
