"""Rules on a call's arguments, in the Common Expression Language."""

from functools import lru_cache
from typing import Any

from reachlab.core.errors import InputError
from reachlab.gateway.call import CallError

MAX_RULE_CHARACTERS = 10_000


def check_syntax(rule: str, location: str) -> None:
    """Raise `InputError` if `rule` is too long or is not valid CEL."""
    if len(rule) > MAX_RULE_CHARACTERS:
        raise InputError(f"{location}: a rule is longer than {MAX_RULE_CHARACTERS:,} characters.")
    try:
        _compile_rule(rule)
    except ValueError as error:
        detail = str(error).rpartition("ERROR: <input>:")[2].partition(" expecting ")[0].partition("\n")[0]
        raise InputError(
            f"{location}: the rule {rule!r} is not CEL ({detail}). "
            "Write it like: quote == 'CNY' && amount < 100"
        ) from None


def evaluate_rule(rule: str, arguments: dict[str, Any]) -> bool:
    """Whether `rule` is true. Each argument is a variable, and `args` is the map of all of them.

    >>> evaluate_rule("quote == 'CNY' && args.base in ['USD', 'EUR']", {"base": "USD", "quote": "CNY"})
    True
    """
    program, names = _compile_rule(rule)
    variables = {name: arguments[name] for name in names if name in arguments}
    if "args" in names:
        variables["args"] = arguments
    try:
        outcome = program.execute(variables)
    except Exception as error:
        # Omit the exception's message, which may quote a truncated secret that redaction would miss.
        is_missing = isinstance(error, KeyError) or "ndefined" in str(error)
        outcome = "it names an argument that is missing" if is_missing else "an operand is invalid"
    else:
        if isinstance(outcome, bool):
            return outcome
        outcome = "its result is not a boolean"
    raise CallError("denied", "rule", f"The rule `{rule}` cannot be evaluated: {outcome}.")


def enforce_rules(rules: tuple[str, ...], arguments: dict[str, Any]) -> None:
    """Raise `CallError` if `arguments` violate any of `rules`."""
    for rule in rules:
        if not evaluate_rule(rule, arguments):
            raise CallError("denied", "rule", f"These arguments are not allowed. The rule is: {rule}")


@lru_cache(maxsize=4096)
def _compile_rule(rule: str) -> tuple[Any, frozenset[str]]:
    import cel

    program: Any = cel.compile(rule)
    return program, frozenset(program.variables())
