"""Identify the notebook cell that is executing."""

import os
import sys
import threading
from typing import NamedTuple

from reachlab.core.digest import compute_digest


class CellExecution(NamedTuple):
    """One execution of a cell."""

    cell_key: str
    """The same for each execution of the cell, also after a kernel restart."""
    execution_id: str


def get_cell_execution() -> CellExecution | None:
    """Return the current execution, or `None` outside a cell's code in a Jupyter kernel."""
    ipython = sys.modules.get("IPython")  # A kernel has imported it, and importing it elsewhere is slow.
    kernel = getattr(ipython and ipython.get_ipython(), "kernel", None)
    if kernel is None or threading.current_thread() is not threading.main_thread():
        return None
    request = kernel.get_parent()
    # The source identifies the cell for a front end that sends no cell id.
    cell_id = request.get("metadata", {}).get("cellId") or request.get("content", {}).get("code")
    if not cell_id:
        return None
    # A copy of a notebook has the same cell ids, so the key includes the notebook's path.
    return CellExecution(compute_digest([os.environ.get("JPY_SESSION_NAME"), cell_id]), request["msg_id"])
