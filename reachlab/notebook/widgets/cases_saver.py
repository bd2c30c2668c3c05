"""Save a displayed comparison's label corrections in the kernel, which also has the held-out cases."""

from pathlib import Path
from typing import Any

import anywidget
import traitlets

from reachlab.core.errors import ReachlabError
from reachlab.core.unicode_escape import escape_invisible
from reachlab.experiments.comparison.plan import Plan
from reachlab.experiments.reports.explorer.corrections import CorrectedCasesWriter, correct_labels
from reachlab.experiments.reports.explorer.payload import compute_cases_key


class CasesSaverWidget(anywidget.AnyWidget):
    """An invisible widget that writes all the cases of `plan`, with the explorer's corrections."""

    _esm = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    cases_key = traitlets.Unicode().tag(sync=True)

    def __init__(self, plan: Plan) -> None:
        super().__init__(cases_key=compute_cases_key(plan))
        writer = CorrectedCasesWriter()

        def handle_message(_: object, message: dict[str, Any], __: object) -> None:
            try:
                corrected_cases = correct_labels(plan, message["corrections"])
                text, is_error = writer.write_file(plan.cases, corrected_cases, message["path"]), False
            except ReachlabError as error:
                text, is_error = str(error), True
            self.send({"id": message["id"], "text": escape_invisible(text), "is_error": is_error})

        self.on_msg(handle_message)
