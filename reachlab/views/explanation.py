"""Text and HTML representations of the result of `Lab.why`."""

from typing import Self

from reachlab.core.unicode_escape import escape_invisible
from reachlab.gateway.explanation import Explanation

_VERDICTS = {"ok": "would be allowed", "pending": "would wait for approval"}


class ExplanationView(Explanation):
    """The result of each check, up to the first failure. Truthy if the call would run or be pending."""

    @classmethod
    def from_explanation(cls, explanation: Explanation) -> Self:
        """Return a view with the fields of `explanation`."""
        return cls(**explanation.to_dict())

    @property
    def headline(self) -> str:
        """The verdict in a sentence."""
        verdict = _VERDICTS.get(self.status, f"would be {self.status}")
        return f"A call by {self.agent!r} to {self.tool} {verdict}."

    def __repr__(self) -> str:
        return escape_invisible(
            "\n".join([self.headline, *(f"  {name}: {text}" for name, text in self.checks.items())])
        )

    def _repr_html_(self) -> str:
        from reachlab.display.html import render_html

        return render_html("views/explanation.html", explanation=self)
