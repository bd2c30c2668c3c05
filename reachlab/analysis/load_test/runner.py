"""Call a tool through the gateway at a fixed concurrency."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import Field

from reachlab.core.errors import InputError
from reachlab.core.record import Record
from reachlab.gateway.call import Call
from reachlab.gateway.execution.concurrency_limiter import MAX_QUEUE_LENGTH
from reachlab.gateway.gateway import Gateway

_MAX_ROUNDS = 10


class LoadTestPlan(Record):
    """Load test options. `calls` is the call count per version."""

    concurrency: int = Field(ge=1, le=MAX_QUEUE_LENGTH)
    calls: int = Field(ge=1, le=1_000_000)

    @classmethod
    def from_options(cls, concurrency: Any, calls: Any) -> LoadTestPlan:
        """Validate the options. The default `calls` sustains `concurrency` in every round."""
        plan = cls.parse_fields(
            {"concurrency": concurrency, "calls": 1 if calls is None else calls}, "load test"
        )
        if calls is None:
            return cls(concurrency=plan.concurrency, calls=max(200, _MAX_ROUNDS * plan.concurrency))
        if plan.calls < plan.concurrency:
            raise InputError(
                f"calls={plan.calls} is less than concurrency={plan.concurrency}. Increase calls."
            )
        return plan


@dataclass
class CallBatch:
    """The calls to one version in one round."""

    version: str
    round: int
    seconds: float = 0
    call_ids: list[int | None] = field(default_factory=list)


class LoadTest:
    """Alternates versions in rounds, so that all run under the same conditions with the same arguments."""

    def __init__(
        self, gateway: Gateway, tool: str, arguments: Any, versions: Any, plan: LoadTestPlan, force: bool
    ) -> None:
        self.id = f"l{os.urandom(5).hex()}"
        self.plan = plan
        self.batches: list[CallBatch] = []
        self._gateway = gateway
        self._arguments = [arguments] if isinstance(arguments, Mapping) else arguments
        if not isinstance(self._arguments, Sequence) or isinstance(arguments, str) or not self._arguments:
            raise InputError("arguments must be a dict, or a non-empty list of dicts to cycle through.")
        requested_versions = (
            [versions] if versions is None or isinstance(versions, str | int) else list(versions) or [None]
        )
        calls = [
            Call(tool, {}, version=None if version is None else str(version), load_test=self.id)
            for version in requested_versions
        ]
        self._calls = {
            call.version or "": call for call in (self._validate_call(version, force) for version in calls)
        }
        self.tool, self.versions = next(iter(self._calls.values())).tool, list(self._calls)

    async def run_rounds(self, on_call_done: Callable[[], Any]) -> None:
        """Send all calls, and invoke `on_call_done` after each."""
        call_count = self.plan.calls
        round_count = max(1, min(_MAX_ROUNDS, call_count // self.plan.concurrency))
        for round_index in range(round_count):
            for version in self.versions[:: -1 if round_index % 2 else 1]:
                batch, start_time = CallBatch(version, round_index), time.perf_counter()
                call_indices = iter(
                    range(
                        call_count * round_index // round_count, call_count * (round_index + 1) // round_count
                    )
                )
                async with asyncio.TaskGroup() as task_group:
                    for _ in range(self.plan.concurrency):
                        task_group.create_task(self._send_calls(batch, call_indices, on_call_done))
                batch.seconds = time.perf_counter() - start_time
                self.batches.append(batch)

    async def _send_calls(
        self, batch: CallBatch, call_indices: Iterator[int], on_call_done: Callable[[], Any]
    ) -> None:
        for call_index in call_indices:
            call = replace(
                self._calls[batch.version], arguments=self._arguments[call_index % len(self._arguments)]
            )
            batch.call_ids.append((await self._gateway.call_tool(call)).id)
            on_call_done()
            await asyncio.sleep(0)  # A refused call never yields, so yield here to allow cancellation.

    def _validate_call(self, call: Call, force: bool) -> Call:
        """Check `call` with every argument set, and return it pinned to the resolved tool version."""
        for arguments in self._arguments:
            admission = self._gateway.check_call(replace(call, arguments=arguments))
            if error := admission.error:
                message = self._gateway.redact_text(str(error), admission.secrets)
                raise InputError(f"The load test did not start, as a call would be {error.status}: {message}")
        assert admission.tool
        tool = admission.tool
        if admission.needs_approval:
            raise InputError(f"{tool.name} needs approval for each call, so it cannot be load-tested.")
        if not (tool.settings.read_only or force):
            raise InputError(
                f"{tool.name} is not read-only, and would be executed {self.plan.calls:,} times. "
                "To proceed, pass force=True (--force)."
            )
        return replace(call, tool=tool.name, version=tool.version)
