"""Adapters from the contract suite to each executor kind. Every `Subject` in this directory is tested."""

import inspect
import pkgutil
from contextlib import ExitStack
from importlib import import_module

from reachlab.executors.errors import MAX_RESULT_BYTES
from tests.support.specs import load_tool

FAILURE_MESSAGE = "the probe was told to fail"
FLOOD_BYTES = MAX_RESULT_BYTES + 2**20
SLEEP_SECONDS = 0.3
PROBE_SCHEMA = {
    "type": "object",
    "properties": {"action": {"type": "string"}, "text": {"type": "string"}},
    "required": ["action", "text"],
}


class Subject:
    """A real tool of one executor kind, which simulates the behavior that its `action` argument names.

    `echo` returns the text; `sleep` returns it after SLEEP_SECONDS; `fail` fails with FAILURE_MESSAGE; `hang`
    never returns; `flood` returns at least FLOOD_BYTES; `crash` terminates the process or connection that
    serves the call.

    A subclass must implement only `build_definition`. Each test gets a new subject, which is set up before
    the lab and cleaned up after it.
    """

    name = ""
    """The pytest parameter id. A class with an empty name is only a base class."""
    failure_message = FAILURE_MESSAGE
    """The expected substring of the error for the `fail` action."""
    has_reconnect_delay = False
    """Whether calls may fail briefly after `restart_server`, while the client reconnects."""
    skip_reasons = {}  # noqa: RUF012
    """The skip reason for each action that does not apply to this executor kind."""

    def __init__(self, directory, request):
        self.directory = directory
        self.request = request
        self.cleanup = ExitStack()

    def set_up(self):
        """Start any server, and register its shutdown on `self.cleanup`. Get fixtures from `self.request`."""

    def build_definition(self):
        """Return the tool's `executor` and settings, as in a spec file in `self.directory`."""
        raise NotImplementedError

    def register_tool(self, lab, **settings):
        """Register the tool that `build_call` names in `lab`, with `settings`."""
        fields = {"input_schema": PROBE_SCHEMA, **self.build_definition(), **settings}
        load_tool(lab, self.directory, fields.pop("executor"), **fields)

    def build_call(self, action, text="hello"):
        """Return the tool name and the arguments that trigger `action`."""
        return "probe", {"action": action, "text": text}

    def extract_text(self, value):
        """Return the text in `value`, which is the result of `echo` or `sleep`."""
        return value

    def restart_server(self):
        """Restart an external server after `crash`. reachlab restarts only its own processes."""


def discover_subjects():
    modules = [
        import_module(f"{__name__}.{module_info.name}") for module_info in pkgutil.iter_modules(__path__)
    ]
    classes = {
        subject_type for module in modules for _, subject_type in inspect.getmembers(module, inspect.isclass)
    }
    return sorted(
        (subject_type for subject_type in classes if issubclass(subject_type, Subject) and subject_type.name),
        key=lambda subject_type: subject_type.name,
    )
