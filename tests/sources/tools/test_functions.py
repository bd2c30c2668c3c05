from __future__ import annotations

import enum
import json
from datetime import date
from functools import partial, wraps
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

import reachlab as rl
from reachlab.sources.tools.functions import build_function_tool


class Unit(enum.Enum):
    C = "celsius"
    F = "fahrenheit"


class Book(BaseModel):
    title: str = Field(description="As printed.")


class Node(BaseModel):
    children: list[Node] = []


def is_valid_input(tool, **arguments):
    return jsonschema.Draft202012Validator(tool.input_schema).is_valid(arguments)


def test_type_hints_convert_to_minimal_schema():
    async def sample_tool(
        day: date,
        book: Book,
        title: Annotated[int, Field(ge=1, description="A count.")],
        schema: Annotated[str, "Which one."],
        _hidden,
        mode: Literal["a", "b"] = "a",
        unit: Unit = Unit.C,
        limit: int = Field(5, le=9),
    ): ...

    book = {"title": {"type": "string", "description": "As printed."}}
    assert build_function_tool(sample_tool).input_schema == {
        "type": "object",
        "properties": {
            "day": {"type": "string", "format": "date"},
            "book": {"type": "object", "properties": book, "required": ["title"]},
            "title": {"type": "integer", "minimum": 1, "description": "A count."},
            "schema": {"type": "string", "description": "Which one."},
            "_hidden": {},
            "mode": {"type": "string", "enum": ["a", "b"], "default": "a"},
            "unit": {"type": "string", "enum": ["celsius", "fahrenheit"], "default": "celsius"},
            "limit": {"type": "integer", "maximum": 9, "default": 5},
        },
        "required": ["day", "book", "title", "schema", "_hidden"],
        "additionalProperties": False,
    }


def test_recursive_and_local_models_are_validated():
    class Local(BaseModel):
        size: int

    def sample_tool(tree: Node, local: Local | None = None): ...

    tool = build_function_tool(sample_tool)
    assert is_valid_input(tool, tree={"children": [{"children": []}]}, local={"size": 1})
    assert not is_valid_input(tool, tree={"children": [{"children": 3}]})
    assert not is_valid_input(tool, tree={}, local={"size": "big"})


GOOGLE = """Convert money.

    Args:
        base (str): The currency that
            you have: a code.
        quote: The other.

    Returns:
        The rate, as a float.

    Caveats:
        Not for stocks.
    """
NUMPY = """Convert money.

    Parameters
    ----------
    base : str
        The currency that
        you have: a code.
    quote
        The other.

    Returns
    -------
    float
        The rate, as a float.

    Caveats
    -------
    Not for stocks.
    """
SPHINX = """Convert money.

    :param str base: The currency that
        you have: a code.
    :param quote: The other.
    :type quote: str
    :returns: The rate, as a float.
    :rtype: float

    Not for stocks.
    """


@pytest.mark.parametrize("docstring", [GOOGLE, NUMPY, SPHINX], ids=["google", "numpy", "sphinx"])
def test_docstring_parsing_preserves_all_text(docstring):
    def sample_tool(base: str, quote: str): ...

    sample_tool.__doc__ = docstring
    tool = build_function_tool(sample_tool)
    descriptions = [schema["description"] for schema in tool.parameters.values()]
    assert descriptions == ["The currency that you have: a code.", "The other."]
    assert tool.description.startswith("Convert money.\n\nReturns")
    assert "The rate, as a float." in tool.description
    assert tool.description.endswith("Not for stocks.")
    assert "base" not in tool.description


def test_partial_hides_bound_arguments():
    def search_items(client, text: str, key: str, **options):
        """Search.

        Args:
            key: The secret.
        """

    tool = build_function_tool(partial(search_items, object(), key="hunter2"))
    assert (tool.name, tool.description, list(tool.parameters)) == ("search_items", "Search.", ["text"])
    assert "hunter2" not in json.dumps(tool.input_schema)
    assert is_valid_input(tool, text="a", page=2)
    assert not is_valid_input(tool, text="a", key="mine")


def test_methods_callable_objects_and_wrappers_convert_to_tools():
    class Shop:
        """Find a price."""

        def __call__(self, item: str): ...

        def buy_items(self, count: int):
            """Buy some."""

    wrapped = wraps(Shop().buy_items)(lambda *args, **kwargs: None)
    tools = [build_function_tool(function) for function in (Shop(), Shop().buy_items, wrapped)]
    assert [(tool.name, tool.description, list(tool.parameters)) for tool in tools] == [
        ("Shop", "Find a price.", ["item"]),
        *[("buy_items", "Buy some.", ["count"])] * 2,
    ]
    with pytest.raises(rl.InputError, match="is an unbound method"):
        build_function_tool(Shop.buy_items)


def test_non_json_default_is_omitted():
    def sample_tool(a: float = float("inf"), b=object()): ...  # noqa: B008

    assert build_function_tool(sample_tool).parameters == {"a": {"type": "number"}, "b": {}}


def test_unsupported_type_hint_error_names_the_parameter():
    def use_undefined_type(thing: Missing): ...  # noqa: F821
    def use_non_json_type(n: int, decoder: json.JSONDecoder): ...

    with pytest.raises(rl.InputError, match="'thing' cannot be resolved"):
        build_function_tool(use_undefined_type)
    with pytest.raises(rl.InputError, match="type of 'decoder'"):
        build_function_tool(use_non_json_type)
    assert build_function_tool(use_non_json_type, input_schema={"n": "integer"}).parameters == {
        "n": {"type": "integer"}
    }
