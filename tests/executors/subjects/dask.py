"""A Python function on a Dask cluster, whose module the workers cannot import by themselves."""

import inspect

from tests.executors.subjects import FAILURE_MESSAGE, FLOOD_BYTES, SLEEP_SECONDS, Subject
from tests.executors.subjects.python import probe


class DaskSubject(Subject):
    name = "dask"

    def set_up(self):
        self.address = self.request.getfixturevalue("cluster").address
        preamble = f"import os, time\nFAILURE_MESSAGE = {FAILURE_MESSAGE!r}\n"
        preamble += f"FLOOD_BYTES, SLEEP_SECONDS = {(FLOOD_BYTES, SLEEP_SECONDS)}\n"
        (self.directory / "remote_tool.py").write_text(preamble + inspect.getsource(probe))

    def build_definition(self):
        return {"executor": {"kind": "dask", "scheduler": self.address, "function": "remote_tool:probe"}}
