"""The result of importing logs: what was added, and what was not."""

from dataclasses import asdict, dataclass, field
from typing import Any

from reachlab.display.text import format_count
from reachlab.sources.conversations.conversation import Omission

# The noun that is counted, and the sentence that reports the count.
_OMISSION_NOTES = {
    Omission.WITHOUT_MESSAGES: (
        "model call",
        "{} had no messages, only timings. Enable content capture in the instrumentation.",
    ),
    Omission.WITHOUT_REPLY: ("request", "{} had no reply."),
    Omission.WITHOUT_SCHEMA: ("tool definition", "{} had no parameter schema."),
    Omission.EXTRA_CHOICES: ("choice", "Skipped, as alternatives to a reply's first choice: {}."),
    Omission.BUILT_IN_CALLS: ("call", "Skipped, because the provider executed them: {}."),
    Omission.BUILT_IN_TOOLS: ("tool", "Skipped, because the provider defines them: {}."),
    Omission.OTHER_SPANS: ("span", "Skipped, as neither model calls nor tool calls: {}."),
}


@dataclass(frozen=True, repr=False)
class ImportSummary:
    """The record counts of one import."""

    calls: int = 0
    answers: int = 0
    known: int = 0
    """Replies that were already stored, or are duplicated in the log."""
    failed: int = 0
    without_request: int = 0
    timings: int = 0
    """Model calls and tool executions whose duration was added."""
    omitted: dict[str, int] = field(default_factory=dict)
    """The count of each kind of content that was skipped, or that the log lacks."""

    def to_dict(self) -> dict[str, Any]:
        """Return the counts as JSON values."""
        return asdict(self)

    def __repr__(self) -> str:
        notes = {
            f"Skipped as duplicates: {format_count(self.known, 'reply', 'replies')}.": self.known,
            f"Skipped as failed: {format_count(self.failed, 'request')}.": self.failed,
            f"{format_count(self.without_request, 'reply', 'replies')} had no request. "
            "Import the requests too, such as a batch's input file.": self.without_request,
        }
        for omission, (noun, template) in _OMISSION_NOTES.items():
            omitted_count = self.omitted.get(omission, 0)
            notes[template.format(format_count(omitted_count, noun))] = omitted_count
        headline = f"Imported {format_count(self.calls, 'call')} and {format_count(self.answers, 'answer')}"
        headline += f", with {format_count(self.timings, 'timing')}." if self.timings else "."
        return " ".join([headline, *(note for note, note_count in notes.items() if note_count)])
