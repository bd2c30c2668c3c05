"""`reachlab serve`: serve in the foreground until SIGINT or SIGTERM."""

import gc
import logging
import os
import signal
import sys
from shlex import quote
from typing import Any

from reachlab.cli.context import TerminalContext
from reachlab.cli.output import format_json
from reachlab.commands.command import Command
from reachlab.commands.messages import print_message
from reachlab.commands.server import SERVE_SYNTAX
from reachlab.core.errors import InputError
from reachlab.core.lab_directory import DEFAULT_LAB_DIRECTORY


def _handle_serve(
    context: TerminalContext, stdio: bool = False, agent: str | None = None, **options: Any
) -> None:
    """Serve a spec's tools to other agents, over MCP and REST.

    Args:
        stdio: Serve one MCP client on stdin and stdout.
        agent: With --stdio: the agent whose grants apply. Default: owner.
    """
    lab = context.lab
    if stdio and options.keys() & {"host", "port", "allow_hosts"}:
        raise InputError("--host, --port and --allow-host apply only to HTTP. Omit them with --stdio.")
    if agent is not None:
        if not stdio:
            raise InputError(
                "--agent requires --stdio. Over HTTP the token identifies the agent: see `reachlab token`."
            )
        options["agent"] = agent
    logger = logging.getLogger("reachlab.server")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    server = (lab.serve_stdio if stdio else lab.serve)(**options)
    server.command_template = "reachlab COMMAND" + (
        "" if context.lab_directory == DEFAULT_LAB_DIRECTORY else f" --lab {quote(str(lab.folder))}"
    )
    received_signals = []

    def handle_signal(signal_number: int, _: object) -> None:
        received_signals.append(signal_number)
        if len(received_signals) > 1:
            os._exit(128 + signal_number)
        server.stop(wait=False)
        print_message("reachlab", "finishing the calls in progress. Interrupt again to stop immediately.")

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handle_signal)
    gc.freeze()  # Exclude start-up objects from garbage collection, whose scans would delay calls.
    print(format_json(server) if context.is_json_output else server, file=sys.__stdout__, flush=True)
    server.wait()


COMMANDS = [Command("serve", {"spec": "SPEC", **SERVE_SYNTAX}, _handle_serve)]
