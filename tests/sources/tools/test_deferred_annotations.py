"""Python 3.14 evaluates annotations lazily, so they may name types that exist only for a type checker."""

from datetime import date
from functools import partial
from typing import TYPE_CHECKING

import pytest

import reachlab as rl

if TYPE_CHECKING:
    from collections.abc import Sequence
    from decimal import Context, Decimal

    from package_that_is_not_installed import Client


def format_weekday(day: date, context: Context | None = None) -> Decimal:
    """Name the day of the week."""
    return f"{day:%A}"


@pytest.mark.parametrize("isolation", [None, "process"])
def test_undefined_names_in_unused_annotations_do_not_prevent_a_call(lab, isolation):
    lab.tool(partial(format_weekday, context=None), isolation=isolation)
    assert lab.call("format_weekday", {"day": "2025-09-01"}).value == "Monday"


def sum_prices(prices: Sequence[Decimal], discount: "Decimal | None" = None) -> Decimal:  # noqa: UP037
    """Add prices."""
    return sum(prices) - (discount or 0)


@pytest.mark.parametrize("isolation", [None, "process"])
def test_parameter_types_imported_under_type_checking_give_the_schema_and_convert_arguments(lab, isolation):
    lab.tool(sum_prices, isolation=isolation)
    assert lab.tools()[0].parameters["prices"]["type"] == "array"
    assert str(lab.call("sum_prices", {"prices": ["0.10", "0.20"], "discount": "0.05"}).value) == "0.25"
    assert "Decimal" not in globals()


def test_unresolvable_parameter_type_error_names_the_parameter(lab):
    def connect(client: Client): ...

    def look_up(key: Undefined): ...  # noqa: F821

    with pytest.raises(rl.InputError, match=r"'client' cannot be resolved.*package_that_is_not_installed"):
        lab.tool(connect)
    with pytest.raises(rl.InputError, match=r"'key' cannot be resolved.*Undefined"):
        lab.tool(look_up)
