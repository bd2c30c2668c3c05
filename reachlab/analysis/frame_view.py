"""Display formatting for the plain data frames that commands return."""

import pandas as pd

from reachlab.analysis.report import format_local_times
from reachlab.display import html
from reachlab.display.text import format_table


class DisplayFrame(pd.DataFrame):
    """A data frame that displays every column, with local times and with missing values as blanks."""

    def __repr__(self) -> str:
        return format_table(self._format_times())

    def _repr_html_(self) -> str:
        return html.render_html("analysis/table.html", frame=self._format_times())

    def _format_times(self) -> pd.DataFrame:
        return self.assign(
            **{str(name): format_local_times(self[name]) for name in self.select_dtypes("datetimetz")}
        )
