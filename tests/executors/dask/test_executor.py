import os
import signal
from pathlib import Path

import pytest


@pytest.mark.parametrize(("idempotent", "status", "run_count"), [(False, "error", 1), (True, "ok", 2)])
def test_killed_worker_reruns_only_idempotent_tool(lab, cluster, tmp_path, idempotent, status, run_count):
    worker_pids = [worker.pid for worker in cluster.workers]

    @lab.tool(executor={"kind": "dask", "scheduler": cluster.address}, idempotent=idempotent)
    def charge(ledger: str) -> str:
        is_first_run = not Path(ledger).exists()
        with open(ledger, "a") as file:
            file.write("charged\n")
        if is_first_run and os.getppid() in worker_pids:
            os.kill(os.getppid(), signal.SIGKILL)
        return "done"

    result = lab.call("charge", {"ledger": str(tmp_path / "ledger")})
    assert (result.status, result.attempts) == (status, run_count)
    assert idempotent or "outcome is unknown" in result.error
    assert (tmp_path / "ledger").read_text().count("charged") == run_count
