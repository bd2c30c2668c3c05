"""Reuse cached replies when the scorer changes whether a case is requested name-only.

The embedded model stops at the tool's name if a case has no expected arguments, but a scorer function may
read the arguments. The two kinds of request have different cache keys.
"""

from collections import defaultdict
from copy import copy
from dataclasses import replace

from reachlab.experiments.comparison.plan import Plan, TrialSpec
from reachlab.experiments.comparison.requester import Requester
from reachlab.experiments.comparison.scorers import CustomScorer
from reachlab.models.model import Model
from reachlab.store.trials import TrialReply, TrialStore


async def select_reply_kinds(
    plan: Plan, model: Model, store: TrialStore, scorer: CustomScorer | None
) -> tuple[Plan, int]:
    """Return `plan` with its `full_reply_cases` set, and the number of cases that must be requested again.

    All the trials of a case are of one kind, so that both sides of a pair are alike.
    """
    if not _distinguishes_name_only(plan, model):
        return plan, 0
    plan, full_plan = copy(plan), copy(plan)
    full_plan.full_reply_cases = all_indexes = set(range(len(plan.cases)))
    name_only_replies = await _load_complete_cases(plan, model, store)
    if scorer is None and len(name_only_replies) == len(all_indexes):
        return plan, 0
    cached_full_indexes = (await _load_complete_cases(full_plan, model, store)).keys()
    if scorer is None:
        plan.full_reply_cases = cached_full_indexes - name_only_replies.keys()
        return plan, 0
    candidate_indexes = name_only_replies.keys() - cached_full_indexes
    reusable_indexes = {
        case_index
        for case_index in candidate_indexes
        if all(_is_scorable(plan, scorer, *trial) for trial in name_only_replies[case_index].items())
    }
    plan.full_reply_cases = all_indexes - reusable_indexes
    return plan, len(candidate_indexes - reusable_indexes)


def _distinguishes_name_only(plan: Plan, model: Model) -> bool:
    """Return whether `name_only` changes the model's request body, and so its cache key."""
    if not plan.is_single_reply:
        return False
    jobs = (plan.build_job(spec) for index in range(len(plan.cases)) for spec in plan.iter_specs([index]))
    request = next((job.request for job in jobs if job and job.request.tool_set.tools), None)
    return request is not None and (
        model.build_body(replace(request, name_only=True))
        != model.build_body(replace(request, name_only=False))
    )


async def _load_complete_cases(
    plan: Plan, model: Model, store: TrialStore
) -> dict[int, dict[TrialSpec, TrialReply]]:
    """Return the replies of the cases whose trials are all cached, by case index."""
    requester = Requester(plan, model, store)
    await requester.load_cache(await model.get_identity())
    replies: defaultdict[int, dict[TrialSpec, TrialReply]] = defaultdict(dict)
    incomplete_indexes = set()
    for spec, key in requester.key_by_spec.items():
        if reply := requester.get_reply(key):
            replies[spec.case_index][spec] = reply
        else:
            incomplete_indexes.add(spec.case_index)
    return {index: case_replies for index, case_replies in replies.items() if index not in incomplete_indexes}


def _is_scorable(plan: Plan, scorer: CustomScorer, spec: TrialSpec, reply: TrialReply) -> bool:
    registered_names = plan.get_presented_tools(spec).registered_names
    names = [registered_names.get(name, name) for name, _ in reply.calls]
    return scorer.accepts_name_only(plan.get_case(spec.variant_index, spec.case_index), names)
