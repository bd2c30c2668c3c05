"""A real Dask scheduler and workers, each a process on loopback."""

import os
import subprocess
import sys
from contextlib import contextmanager

from distributed import Client

from tests.support.waiting import wait_until


class Cluster:
    """A Dask cluster with a scheduler `address`, a `client`, and `workers` as `Popen` objects."""

    def __init__(self, directory):
        self._directory, self.workers = directory, []
        self._scheduler = self._start_process("dask_scheduler", "--port=0", "--dashboard-address=127.0.0.1:0")

    def connect_client(self):
        self.client = Client(
            scheduler_file=str(self._directory / "scheduler.json"), set_as_default=False, timeout=60
        )
        self.address = self.client.scheduler.address

    def ensure_workers(self, worker_count):
        """Start workers until `worker_count` are connected."""
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        options = ("--no-nanny", "--nthreads=4", "--memory-limit=0", "--dashboard-address=127.0.0.1:0")
        self.workers += [
            self._start_process("dask_worker", *options) for _ in range(worker_count - len(self.workers))
        ]
        wait_until(lambda: len(self.client.nthreads()) == worker_count, timeout=90)

    def kill_processes(self):
        for process in (*self.workers, self._scheduler):
            process.kill()
            process.wait()

    def _start_process(self, program, *options):
        common_options = [
            "--host=127.0.0.1",
            "--no-dashboard",
            f"--scheduler-file={self._directory / 'scheduler.json'}",
        ]
        with (self._directory / "log").open("a") as log:
            return subprocess.Popen(
                [sys.executable, "-m", f"distributed.cli.{program}", *common_options, *options],
                cwd=self._directory,
                env=os.environ | {"DASK_TEMPORARY_DIRECTORY": str(self._directory)},
                stdout=log,
                stderr=log,
            )


@contextmanager
def start_cluster(directory):
    cluster = Cluster(directory)
    try:
        cluster.connect_client()
        with cluster.client:
            yield cluster
    finally:
        cluster.kill_processes()
