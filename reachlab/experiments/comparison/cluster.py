"""Distribute a comparison's trials over Dask workers. The client process stores and scores them."""

import pickle
from collections.abc import Iterator
from functools import partial
from typing import Any

from reachlab.core.background_loop import run_blocking
from reachlab.core.concurrency import gather_or_cancel
from reachlab.core.errors import InputError, ModelError, ReachlabError, require_extra
from reachlab.experiments.comparison.dispatch import (
    OutcomeCallback,
    TrialDispatcher,
    TrialFailure,
    TrialJob,
    TrialJobs,
    dispatch_locally,
)
from reachlab.models.endpoint.providers import PROVIDERS
from reachlab.models.model import Model
from reachlab.store.trials import TrialReply

_ROUNDS_PER_BATCH = 8
"""Large enough to amortize Dask's round trip, and small enough to repeat if a worker dies."""

Batch = list[tuple[bytes, TrialJob]]


def create_dispatcher(cluster: Any) -> TrialDispatcher:
    """Return a dispatcher for a Dask client or scheduler address, or the local one for `None`."""
    if cluster is None:
        return dispatch_locally
    if not isinstance(cluster, str) and not hasattr(cluster, "scheduler"):
        raise InputError(f"cluster must be a Dask client or a scheduler address, not {cluster!r:.60}.")
    return partial(_dispatch_to_cluster, cluster)


async def _dispatch_to_cluster(
    cluster: Any, model: Model, jobs: TrialJobs, on_outcome: OutcomeCallback
) -> None:
    with require_extra("dask"):
        from distributed import Client

    pickle.dumps(model)  # Dask would hide the error that says how to make a client picklable.
    address = cluster if isinstance(cluster, str) else cluster.scheduler.address
    security = getattr(cluster, "security", None)
    try:
        client = await Client(address, asynchronous=True, set_as_default=False, security=security)
    except OSError as error:
        raise InputError(f"The Dask scheduler at {address} cannot be reached: {error}") from None
    async with client:
        if not (workers := list(await client.nthreads())):
            raise InputError(
                f"The Dask cluster at {address} has no workers. Start one: dask worker {address}"
            )
        # An endpoint's concurrency is divided among workers. Each worker loads its own embedded model.
        is_local_model = model.name.startswith("local")
        active_workers = workers if is_local_model else workers[: model.concurrency]
        worker_concurrency = 1 if is_local_model else model.concurrency // len(active_workers)
        batches, identity = _iter_batches(jobs, worker_concurrency), await model.get_identity()

        async def submit_batches(worker: str) -> None:
            for batch in batches:
                task = partial(_run_batch_on_worker, model, identity, batch, worker_concurrency)
                outcomes = await client.submit(task, pure=False, workers=[worker], allow_other_workers=True)
                if isinstance(outcomes, ReachlabError):
                    raise outcomes
                for key, outcome in outcomes.items():
                    on_outcome(key, outcome)

        await gather_or_cancel([submit_batches(worker) for worker in active_workers])


def _iter_batches(jobs: TrialJobs, worker_concurrency: int) -> Iterator[Batch]:
    """Yield batches of jobs with one tool set. Mix tool sets if a batch would underuse its worker."""
    batch: Batch = []
    for key, job in jobs:
        has_new_tool_set = batch and job.request.tool_set is not batch[-1][1].request.tool_set
        if len(batch) >= worker_concurrency * (2 if has_new_tool_set else _ROUNDS_PER_BATCH):
            yield batch
            batch = []
        batch.append((key, job))
    if batch:
        yield batch


def _run_batch_on_worker(
    model: Model, identity: str, batch: Batch, worker_concurrency: int
) -> dict[bytes, TrialReply | TrialFailure] | ReachlabError:
    """Run `batch` on a Dask worker. A `ReachlabError` is returned, for the client to raise."""
    outcomes: dict[bytes, TrialReply | TrialFailure] = {}

    async def run_jobs() -> None:
        if await model.get_identity() != identity:
            variables = (name for provider in PROVIDERS.values() for name in provider.header_variables)
            raise ModelError(
                f"Model {model.name} has different identities on a worker and the client. Use the same"
                f" model file, or the same values of {', '.join(variables)}, on both."
            )
        await dispatch_locally(model, iter(batch), outcomes.__setitem__, worker_concurrency)

    try:
        run_blocking(run_jobs())
    except ReachlabError as error:
        return error
    return outcomes
