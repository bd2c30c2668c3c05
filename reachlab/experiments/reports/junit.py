"""A comparison as JUnit XML that is valid under both Apache Ant's schema and Jenkins' `junit-10.xsd`.

The file contains a `failure` only if the CI gate fails. Other misses are `skipped`, as pytest reports an
expected failure, since an eval below 100% would otherwise fail every build.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from reachlab.core.case import Case
from reachlab.core.unicode_escape import escape_invisible
from reachlab.display.text import truncate_text
from reachlab.experiments.comparison.plan import Plan
from reachlab.experiments.comparison.result_data import ComparisonData
from reachlab.experiments.comparison.scoring import format_selection
from reachlab.experiments.comparison.trials import Trial
from reachlab.experiments.reports.failures import (
    describe_selection,
    format_expected_arguments,
    format_reply,
)
from reachlab.experiments.statistics.verdict import VariantScore

_MAX_NAME_LENGTH = 120
_GATE_SUITE = "gate"


def format_junit_report(comparison: ComparisonData, gate_failures: Sequence[str] | None) -> str:
    """Format one suite for the gate, and one per model and variant with a test for each case.

    `gate_failures` is `None` if no rule of the CI gate applies.
    """
    root, names = Element("testsuites"), _name_cases(comparison.cases)
    if gate_failures is not None:
        gate_test = _create_element("testcase", name="CI gate", classname=_GATE_SUITE, time="0.000")
        if gate_failures:
            message = "\n".join(gate_failures)
            gate_test.append(_create_element("failure", message, type="regression", message=message))
        _add_suite(root, _GATE_SUITE, [gate_test], {"verdict": comparison.verdict})
    for score in comparison.scores:
        trials = comparison.arms[score.model, score.variant]
        failing_indexes = _find_failing_cases(comparison, score) if gate_failures else set()
        trials_by_case = defaultdict(list)
        for trial in trials:
            trials_by_case[trial.case_index].append(trial)
        suite_name = f"{score.variant} on {score.model}"
        tests = [
            _create_test(names[index], suite_name, comparison.plan, case_trials, index in failing_indexes)
            for index, case_trials in sorted(trials_by_case.items())
        ]
        _add_suite(root, suite_name, tests, _list_properties(score))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _is_miss(trial: Trial) -> bool:
    return trial.is_correct is False or trial.has_correct_arguments is False


def _find_failing_cases(comparison: ComparisonData, score: VariantScore) -> set[int]:
    """Return the cases that count towards a failed gate. Without a variant, every miss does."""
    trials = comparison.arms[score.model, score.variant]
    missed_indexes = {trial.case_index for trial in trials if trial.is_correct is False}
    if len(comparison.plan.variants) == 1:
        return missed_indexes
    if score.verdict == "base":
        return set()
    regressions = _find_regressions(comparison.arms[score.model, score.baseline], trials)
    return regressions | {index for index in missed_indexes if comparison.cases[index].must_pass}


def _find_regressions(baseline_trials: Sequence[Trial], variant_trials: Sequence[Trial]) -> set[int]:
    """Return the cases with more misses than under the baseline, in selection or in arguments."""
    selection_drops: Counter[int] = Counter()
    call_drops: Counter[int] = Counter()
    for baseline, variant in zip(baseline_trials, variant_trials, strict=True):
        if baseline.is_correct is not None and variant.is_correct is not None:
            selection_drops[variant.case_index] += baseline.is_correct - variant.is_correct
            call_drops[variant.case_index] += _is_miss(variant) - _is_miss(baseline)
    return {*+selection_drops, *+call_drops}


def _name_cases(cases: Sequence[Case]) -> list[str]:
    """Name each case by its id or query. CI services match tests by name, so names are unique and stable."""
    name_counts: Counter[str] = Counter()
    names = []
    for case in cases:
        name = truncate_text(case.id or case.query, _MAX_NAME_LENGTH) or "(empty)"
        name_counts[name] += 1
        names.append(name if name_counts[name] == 1 else f"{name} [{name_counts[name]}]")
    return names


def _create_test(
    name: str, suite_name: str, plan: Plan, trials: Sequence[Trial], is_failure: bool
) -> Element:
    seconds = sum(trial.reply.seconds for trial in trials if trial.reply and not trial.is_cached)
    test = _create_element("testcase", name=name, classname=suite_name, time=f"{seconds:.3f}")
    if miss := next(filter(_is_miss, trials), None):
        case = plan.cases[miss.case_index]
        message = f"expected {format_selection(miss.expected)}, picked {describe_selection(miss)}"
        message += " with incorrect arguments" * bool(miss.is_correct)
        fields = {
            "Location": case.place,
            "Query": case.query,
            "Expected arguments": format_expected_arguments(plan, miss),
            "Reply": format_reply(miss),
        }
        details = "\n".join(f"{field}: {value}" for field, value in fields.items() if value)
        miss_type = "wrong_arguments" if miss.is_correct else miss.outcome
        test.append(
            _create_element("failure" if is_failure else "skipped", details, type=miss_type, message=message)
        )
    elif all(trial.is_correct is None for trial in trials):
        test.append(_create_element("skipped", type="provider_error", message=trials[0].error))
    return test


def _list_properties(score: VariantScore) -> dict[str, str]:
    return {
        "model": score.model,
        "variant": score.variant,
        "verdict": score.verdict,
        "accuracy": f"{score.accuracy.value:.4f}",
    }


def _add_suite(root: Element, name: str, tests: Sequence[Element], properties: dict[str, str]) -> None:
    suite = _create_element(
        "testsuite",
        name=name,
        package="reachlab",
        id=str(len(root)),
        timestamp=f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}",
        hostname="localhost",  # The schema requires one, and specifies this value for an unknown host.
        tests=str(len(tests)),
        failures=_count_children(tests, "failure"),
        errors="0",
        skipped=_count_children(tests, "skipped"),
        time=f"{sum(float(test.attrib['time']) for test in tests):.3f}",
    )
    SubElement(suite, "properties").extend(
        [_create_element("property", name=key, value=value) for key, value in properties.items()]
    )
    suite.extend([*tests, Element("system-out"), Element("system-err")])
    root.append(suite)


def _count_children(tests: Iterable[Element], tag: str) -> str:
    return str(sum(test.find(tag) is not None for test in tests))


def _create_element(tag: str, text: str = "", **attributes: str) -> Element:
    """ElementTree escapes markup, but writes the control characters that XML 1.0 forbids."""
    element = Element(tag, {name: escape_invisible(value) for name, value in attributes.items()})
    element.text = escape_invisible(text)
    return element
