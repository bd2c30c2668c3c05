"""The text of `reachlab --help` and `%reach`. Each interface lists only the commands that it has.

A command's own help comes from `Lab`, which is too slow to import here.
"""

import textwrap
from collections.abc import Collection

MAIN_COMMANDS = {
    "demo": "Run an example comparison of vague and precise descriptions.",
    "load": "Register tools from a spec, a tool list, a Python module or a URL.",
    "tools": "List the registered tools.",
    "lint": "Check the descriptions for common problems, without a model.",
    "variant": "Define a variant: alternative descriptions of the tools.",
    "compare": "Measure which variant makes the model select the expected tools.",
    "workbench": "Edit descriptions beside the cases that fail.",
    "improve": "Propose rewrites, and confirm the best on held-out cases.",
    "export": "Write a variant as a spec, a tool list or a patch.",
    "call": "Call a tool through the gateway.",
    "run": "Let a model answer a request with the tools.",
}
COMMAND_GROUPS = {
    "tools": "demo load sources forget tools tool remove lint search",
    "variants": "variant variants history revert remove-variant export",
    "comparisons": "compare estimate request list-comparisons get-comparison",
    "optimization": "workbench explore confirm improve ablate suggest-cases",
    "calls and runs": "call why health run reply resume trace",
    "approvals": "approvals approve reject outcome notify",
    "permissions": "permissions agent grant revoke ban unban limit",
    "tasks": "submit task tasks webhook deliveries",
    "server": "serve token tokens",
    "call log": "dashboard calls runs latency waterfall advise diagnose load-test telemetry prune",
    "real traffic": "import-log picks review mark accuracy confusion marked-cases",
}


def format_overview(prog: str, command_names: Collection[str], options_help: str) -> str:
    """List the main commands with their summaries, and then the names of the others by group."""
    main_rows = [_format_row(name, text) for name, text in MAIN_COMMANDS.items() if name in command_names]
    other_names = set(command_names) - MAIN_COMMANDS.keys()
    other_rows = [
        _format_row(group, ", ".join(name for name in names.split() if name in other_names))
        for group, names in COMMAND_GROUPS.items()
    ]
    sections = [
        f"usage: {prog} COMMAND ...",
        "\n".join(["main commands:", *main_rows]),
        "\n".join(["other commands, by group:", *other_rows]),
        options_help,
        f"`{prog} COMMAND --help` describes one command.",
    ]
    return "\n\n".join(filter(None, sections))


def _format_row(label: str, text: str) -> str:
    prefix = f"  {label:16}"
    return textwrap.fill(
        text, 88, initial_indent=prefix, subsequent_indent=" " * len(prefix), break_on_hyphens=False
    )
