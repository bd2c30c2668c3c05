"""Send the requests of uncached trials to a model."""

import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from reachlab.agent.run_record import sum_token_counts
from reachlab.core.concurrency import gather_or_cancel
from reachlab.core.errors import ProviderError, RequestError
from reachlab.models.backend import Reply, Request
from reachlab.models.model import Model
from reachlab.store.trials import TrialReply

TrialFailure = ProviderError | RequestError
OutcomeCallback = Callable[[bytes, TrialReply | TrialFailure], None]
"""Receives a trial's cache key and its reply or failure."""


class TrialJob(Protocol):
    """The model requests of one trial."""

    @property
    def request(self) -> Request:
        """The first request, from which the cache key is computed."""

    async def fetch_reply(self, model: Model) -> TrialReply:
        """Send the trial's requests to `model`, and return the reply."""


@dataclass(frozen=True, slots=True)
class SingleReplyJob:
    """A trial that ends with the model's first reply."""

    request: Request

    async def fetch_reply(self, model: Model) -> TrialReply:
        """Send the request to `model`, and return the reply."""
        reply = await model.generate_reply(self.request)
        return TrialReply(
            time.time(),
            reply.kind,
            [(call.name, call.arguments) for call in reply.calls],
            reply.problem or reply.text,
            ", ".join(reply.repairs),
            reply.input_tokens,
            reply.output_tokens,
            reply.seconds,
            reply.model,
            **summarize_usage([reply]),
        )


def summarize_usage(replies: Sequence[Reply]) -> dict[str, Any]:
    """Return the `TrialReply` fields for the token details, reasoning and adjustments of `replies`."""
    return {
        "cached_tokens": sum_token_counts(reply.cached_tokens for reply in replies),
        "cache_write_tokens": sum_token_counts(reply.cache_write_tokens for reply in replies),
        "reasoning_tokens": sum_token_counts(reply.reasoning_tokens for reply in replies),
        "reasoning": "\n\n".join([reply.thought for reply in replies if reply.thought]),
        "adjustments": "\n".join(dict.fromkeys([text for reply in replies for text in reply.adjustments])),
        "request_count": len(replies),
    }


TrialJobs = Iterator[tuple[bytes, TrialJob]]
"""Jobs with their cache keys. Jobs that share a tool set are adjacent."""
TrialDispatcher = Callable[[Model, TrialJobs, OutcomeCallback], Awaitable[None]]
"""Runs jobs on a model, and passes each outcome to the callback on arrival."""


async def run_job(model: Model, job: TrialJob) -> TrialReply | TrialFailure:
    """Run one trial. Return a provider or request error, but raise a model configuration error."""
    try:
        return await job.fetch_reply(model)
    except (ProviderError, RequestError) as failure:
        return failure


async def dispatch_locally(
    model: Model, jobs: TrialJobs, on_outcome: OutcomeCallback, concurrency: int = 0
) -> None:
    """Run `jobs` in this process, `concurrency` at a time (default: `model.concurrency`)."""

    async def run_worker() -> None:
        for key, job in jobs:
            on_outcome(key, await run_job(model, job))

    await gather_or_cancel([run_worker() for _ in range(concurrency or model.concurrency)])
