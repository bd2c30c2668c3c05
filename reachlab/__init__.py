"""Learn which tool description really works, and govern an LLM's tool calls, from a notebook."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from reachlab.core.run_observers import run_observers

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from reachlab.agent.run import Run as Run
    from reachlab.core.case import Case as Case
    from reachlab.core.errors import InputError as InputError
    from reachlab.core.errors import ModelError as ModelError
    from reachlab.core.errors import ProviderError as ProviderError
    from reachlab.core.errors import ReachlabError as ReachlabError
    from reachlab.core.errors import ToolError as ToolError
    from reachlab.core.errors import TransientError as TransientError
    from reachlab.core.result import Result as Result
    from reachlab.core.tool import Tool as Tool
    from reachlab.core.variant import Variant as Variant
    from reachlab.experiments.comparison.result import Comparison as Comparison
    from reachlab.lab import Lab as Lab
    from reachlab.models.custom_backend import Backend as Backend
    from reachlab.models.model import Model as Model
    from reachlab.sources.cases.reader import read_cases as read_cases
    from reachlab.sources.cases.writer import write_cases as write_cases
    from reachlab.sources.tools.reader import read_tools as read_tools

# Each name is imported on first use, so that `reachlab --help` and tool workers start quickly.
_EXPORT_MODULES = {
    "Backend": "models.custom_backend",
    "Case": "core.case",
    "Comparison": "experiments.comparison.result",
    "InputError": "core.errors",
    "Lab": "lab",
    "Model": "models.model",
    "ModelError": "core.errors",
    "ProviderError": "core.errors",
    "ReachlabError": "core.errors",
    "Result": "core.result",
    "Run": "agent.run",
    "Tool": "core.tool",
    "ToolError": "core.errors",
    "TransientError": "core.errors",
    "Variant": "core.variant",
    "read_cases": "sources.cases.reader",
    "read_tools": "sources.tools.reader",
    "write_cases": "sources.cases.writer",
}
__all__ = list(_EXPORT_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'reachlab' has no attribute {name!r}")
    from reachlab.core.boundary import defer_interrupts

    return getattr(defer_interrupts(import_module)(f"reachlab.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


def load_ipython_extension(shell: InteractiveShell) -> None:
    """Register the `%reach` magics and define `lab` in `shell`. `%load_ext reachlab` calls this."""
    from reachlab.core.boundary import defer_interrupts

    defer_interrupts(import_module)("reachlab.notebook.magics").register_extension(shell)


def _display_run_in_kernel(lab: Lab, run: Run) -> None:
    if "ipykernel" in sys.modules:
        from reachlab.notebook.trace import display_run

        display_run(lab, run)


# Registered here, and not by the extension, so that a live trace needs no `%load_ext reachlab`.
run_observers.append(_display_run_in_kernel)
