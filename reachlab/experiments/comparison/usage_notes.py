"""Report notes on the settings that one model's requests really used, and on what their cost omits."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

from reachlab.display.text import format_count
from reachlab.experiments.comparison.requester import Requester
from reachlab.models.pricing import format_cost


def describe_adjustments(requester: Requester) -> Iterator[str]:
    """Yield a note for each setting that was changed so that the server accepted the requests."""
    replies = chain(requester.cached_replies.values(), requester.new_replies.values())
    counts = Counter(text for reply in replies for text in reply.adjustments.splitlines())
    for text, trial_count in counts.items():
        yield f"{text.rstrip('.')} ({format_count(trial_count, 'trial')})."


def describe_cost_caveats(requester: Requester) -> Iterator[str]:
    """Yield a note for each way in which the cost of the trials differs from the amount billed."""
    billed_replies, new_replies = requester.billed_replies, requester.new_replies
    if (extra_count := len(billed_replies) - len(new_replies)) > 0:
        # A stored reply is a copy of a billed one, so the time of its arrival identifies it.
        extra_cost = sum(
            reply.cost or 0
            for key, reply in billed_replies
            if key not in new_replies or new_replies[key].asked_at != reply.asked_at
        )
        if extra_cost:
            yield (
                f"{format_count(extra_count, 'request')} for drift checks or replaced trials"
                f" cost a further {format_cost(extra_cost)}."
            )
    if any(
        reply.cached_tokens and reply.cost and reply.cost == reply.uncached_cost
        for _, reply in billed_replies
    ):
        yield (
            "tokens from the prompt cache were priced as other input tokens."
            " If they cost less, pass prices=(input, output, cache_read)."
        )
