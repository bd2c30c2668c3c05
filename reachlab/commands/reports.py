"""Add `--out` and `--plot` to a command that returns a `Report`."""

from pathlib import Path
from typing import Any

from reachlab.commands.command import Command, CommandContext
from reachlab.core.errors import InputError
from reachlab.core.files import prepare_output_path, replace_atomically
from reachlab.display.text import format_count


def add_report_options(command: Command) -> Command:
    """Wrap `command`, so that it can save its rows and its plot."""

    def handle_command(
        context: CommandContext, out: str | None = None, plot: str | None = None, **options: Any
    ) -> object:
        """
        Args:
            out: Save all rows as .csv, .jsonl or .parquet.
            plot: Save the plot as .png, .svg or .pdf.
        """
        from reachlab.analysis.frame_export import get_writer

        # Validate the output paths first, because a load test is expensive to repeat.
        plot_format = plot and Path(plot).suffix.lower()[1:]
        if plot and plot_format not in ("png", "svg", "pdf"):
            raise InputError(f"{plot}: the --plot file must end in .png, .svg or .pdf.")
        if out:
            get_writer(out)
            context.needs_all_rows = True
        for output_path in filter(None, (out, plot)):
            prepare_output_path(output_path)
        report = command.execute(context, **options)
        if out:
            path = context.lab.export_frame(report, out)
            report.notes.append(f"Wrote {format_count(len(report), 'row')} to {path}.")
        if plot:
            with replace_atomically(Path(plot).expanduser()) as temporary_path:
                report.plot().savefig(temporary_path, format=plot_format, dpi=144)
            report.notes.append(f"Saved the plot as {plot}.")
        return report

    return command.wrap(handle_command, {"out": "--out FILE", "plot": "--plot FILE"})
