"""The `reachlab` entry point: parse the arguments, open the lab, run one command and print its result."""

import io
import os
import sys
from argparse import Action, ArgumentParser
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from pathlib import Path

from reachlab.cli.context import TerminalContext
from reachlab.cli.output import format_json, format_text
from reachlab.cli.saved_sources import load_saved_sources
from reachlab.cli.tasks import adopt_orphaned_tasks
from reachlab.commands.messages import print_message, simplify_warnings
from reachlab.commands.parser import CommandParser, ParsedCommand
from reachlab.core.errors import ReachlabError
from reachlab.core.lab_directory import DEFAULT_LAB_DIRECTORY
from reachlab.display.text import format_chunk_lines

EXIT_FAILED, EXIT_ERROR, EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 1, 2, 130, 141

# These commands load their own tools, or must work while a saved source is missing.
_COMMANDS_WITHOUT_SAVED_SOURCES = {"demo", "forget", "serve", "sources"}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The console's encoding may lack a character.
    try:
        with simplify_warnings():
            status = _dispatch_command(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes stdout again at exit, which would print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    except (ReachlabError, OSError) as error:
        print_message("error", error)
        return EXIT_ERROR
    except KeyboardInterrupt:
        print_message("reachlab", "interrupted.")
        return EXIT_INTERRUPTED
    return status


def _add_global_options(parser: ArgumentParser) -> list[Action]:
    add = parser.add_argument_group("global options").add_argument
    return [
        add(
            "--lab",
            default=DEFAULT_LAB_DIRECTORY,
            metavar="DIRECTORY",
            help="The lab directory. Default: %(default)s.",
        ),
        add(
            "--tools",
            dest="tool_sources",
            action="append",
            default=[],
            metavar="SOURCE",
            help="Also load these tools, for this command only: a file, a URL, FILE.py or MODULE:ATTRIBUTE."
            " May be repeated.",
        ),
        add("--json", action="store_true", help="Print the result as JSON."),
    ]


def _dispatch_command(argv: Sequence[str]) -> int:
    if list(argv[:1]) == ["--version"]:
        from importlib.metadata import version

        print(f"reachlab {version('reachlab')}")
        return 0
    parsed = CommandParser("reachlab", "reachlab.cli", _add_global_options).parse_command(argv)
    if isinstance(parsed, str):
        print(parsed)
        return 0
    return _run_command(parsed)


def _print_chunk(chunk: object) -> None:
    print(*format_chunk_lines(chunk), sep="\n", file=sys.stderr, flush=True)


def _run_command(parsed: ParsedCommand) -> int:
    from reachlab.lab import Lab
    from reachlab.lab.module_tools import load_tool_source
    from reachlab.lab.task_worker import disable_task_adoption

    command, args = parsed.command, parsed.global_options
    is_new_lab = not Path(args.lab).expanduser().exists()
    with Lab(args.lab) as lab:
        # `adopt_orphaned_tasks` starts a worker for orphaned tasks instead, so that this exits promptly.
        disable_task_adoption(lab)
        context = TerminalContext(
            lab,
            on_chunk=_print_chunk if sys.stderr.isatty() else None,
            needs_all_rows=args.json,
            lab_directory=args.lab,
            tool_sources=args.tool_sources,
            is_json_output=args.json,
        )
        # Output that a tool's module prints on import is not part of the result.
        with redirect_stdout(sys.stderr):
            if command.name not in _COMMANDS_WITHOUT_SAVED_SOURCES:
                load_saved_sources(lab)
            for source in args.tool_sources:
                load_tool_source(lab, source)
        with redirect_stdout(sys.stderr) if args.json else nullcontext():
            result = parsed.execute(context)
        if args.json:
            print(format_json(result))
        elif result is not None:
            print(format_text(result))
        if command.name not in _COMMANDS_WITHOUT_SAVED_SOURCES:
            adopt_orphaned_tasks(context)
    # In the wrong directory, an empty result such as "no call is waiting" would look valid.
    if (
        is_new_lab
        and command.name not in {"load", *_COMMANDS_WITHOUT_SAVED_SOURCES}
        and not args.tool_sources
    ):
        print_message(
            "reachlab", f"created a new lab in {lab.folder}, because none existed. --lab selects another."
        )
    if context.failure_message:
        print_message("failed", context.failure_message)
        return EXIT_FAILED
    return 0
