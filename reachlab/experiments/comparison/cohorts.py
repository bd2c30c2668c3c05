"""Group cached trials by what is known about the model that produced them."""

import secrets
from collections import defaultdict
from collections.abc import Mapping
from hashlib import sha256

from reachlab.store.trials import TrialReply, TrialStore

_SECONDS_PER_DAY = 86_400


class Cohorts:
    """A cohort is the trials that one comparison requested from one model.

    Cohorts that drift checks have linked form a group, whose id is that of one of its cohorts.
    """

    def __init__(self, store: TrialStore) -> None:
        self._store = store
        self.current_id = secrets.randbits(63)
        self._group_ids: dict[int | None, int] = {self.current_id: self.current_id}
        self._members: dict[int, set[int]] = {}

    def load_replies(self, replies: Mapping[bytes, TrialReply], identity: str) -> dict[bytes, TrialReply]:
        """Load the groups of the cached `replies`, and return the replies whose cohort is not stale."""
        # Format 1 has no cohorts, so each day's trials of one model count as one.
        model_hash = int.from_bytes(sha256(identity.encode()).digest()[:5]) << 20
        stale_ids = self._store.list_stale_cohorts()
        neighbors = defaultdict(list)
        for first_id, second_id in self._store.list_cohort_links():
            neighbors[first_id].append(second_id)
            neighbors[second_id].append(first_id)
        usable_replies = {}
        for key, reply in replies.items():
            cohort_id = reply.cohort_id or -model_hash - int(reply.asked_at // _SECONDS_PER_DAY)
            if cohort_id not in stale_ids:
                usable_replies[key] = reply if reply.cohort_id else reply._replace(cohort_id=cohort_id)
                if cohort_id not in self._group_ids:
                    self._load_group(cohort_id, neighbors)
        return usable_replies

    def get_group_id(self, reply: TrialReply) -> int:
        """Return the group id of a loaded or new reply. New replies have `current_id`."""
        return self._group_ids[reply.cohort_id]

    def link_group(self, group_id: int) -> None:
        """Record that the group came from the current model."""
        self._store.link_cohorts(self.current_id, group_id)

    def unlink_group(self, group_id: int) -> None:
        """Undo `link_group`, while more pairs await the check."""
        self._store.unlink_cohorts(self.current_id, group_id)

    def invalidate_group(self, group_id: int) -> None:
        """Record that the model has changed since the group was requested."""
        self._store.mark_cohorts_stale(self._members[group_id])

    def _load_group(self, group_id: int, neighbors: Mapping[int, list[int]]) -> None:
        members, queue = {group_id}, [group_id]
        while queue:
            unvisited = set(neighbors[queue.pop()]) - members
            members |= unvisited
            queue += unvisited
        self._members[group_id] = members
        self._group_ids |= dict.fromkeys(members, group_id)
