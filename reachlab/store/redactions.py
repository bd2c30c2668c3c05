"""Look up which calls in the log had text redacted."""

from collections.abc import Collection

from reachlab.store.database import Database

# The bits of `calls.redacted`.
REDACTED_ARGUMENTS = 1
REDACTED_OUTPUT = 2
"""The result or the error was redacted."""
LITERAL_MARKER = 4
"""The original arguments contained a literal marker in addition to redacted text."""
REDACTED_STREAM = 8


class RedactionStore:
    """Queries of the partial index `calls_redacted`."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def has_redacted_output(self, agent: str, conversation: str | None) -> bool:
        """Return whether `agent` was sent redacted output in `conversation`."""
        sql = (
            f"SELECT 1 FROM calls WHERE redacted AND redacted & {REDACTED_OUTPUT | REDACTED_STREAM} "
            "AND agent = ? AND conversation IS ? LIMIT 1"
        )
        return bool(self._db.query(sql, (agent, conversation)))

    def contains_any(self, fragments: Collection[str], agent: str | None) -> bool:
        """Return whether a redacted payload of `agent` (`None`: any) contains one of the JSON `fragments`.

        Output that was not stored, because of sampling, counts as a match.
        """
        sql = f"""
            SELECT 1 FROM call_log WHERE redacted AND agent = coalesce(?2, agent) AND (
                redacted & {REDACTED_OUTPUT} AND coalesce(instr(coalesce(whole_result, error), ?1), 1)
                OR redacted & {REDACTED_ARGUMENTS | LITERAL_MARKER} = {REDACTED_ARGUMENTS}
                    AND instr(whole_arguments, ?1)
            ) LIMIT 1
        """
        return any(self._db.query(sql, (fragment, agent)) for fragment in fragments)
