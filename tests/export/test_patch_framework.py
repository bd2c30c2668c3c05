"""After `git apply`, a framework reads the variant's descriptions from the patched source."""

import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

import reachlab as rl
from tests.support.frameworks import disable_telemetry  # noqa: F401

FUNCTIONS = '''
@DECORATOR
def one_line(city: str, days: int = 3) -> str:
    """Old."""

@DECORATOR()
async def sections(city: str, days: int = 3) -> str:
    """Old, on
    two lines.

    Args:
        city: Old city.

    Returns:
        Old result.
    """

@DECORATOR(KEYWORD="Old option.")  # A comment.
def options(city: Annotated[str, Field(description="Old field.")], days: int | None = None) -> str:
    """For maintainers."""
'''
HEADERS = {
    "langchain": ("from langchain_core.tools import tool", "tool", "[one_line, sections, options]"),
    "pydantic-ai": ("from pydantic_ai import Agent\napp = Agent()", "app.tool_plain", "app"),
    "openai-agents": ("from agents import function_tool", "function_tool", "[one_line, sections, options]"),
    "fastmcp": ("from fastmcp import FastMCP\napp = FastMCP()", "app.tool", "app"),
    "mcp": ("from mcp.server import MCPServer\napp = MCPServer()", "app.tool", "app"),
}
DESCRIPTIONS = ["New.", 'Say "new".\n\nUse C:\\new for 天气.', "New.\n\nReturns:\n    The forecast."]


@pytest.fixture
def load_module(tmp_path, monkeypatch):
    """Return a function that executes a file as a module, with no cached bytecode."""
    monkeypatch.chdir(tmp_path)

    def load_module(name):
        module = ModuleType(name)
        module.__file__ = str(tmp_path / f"{name}.py")
        monkeypatch.setitem(sys.modules, name, module)
        exec(compile(Path(module.__file__).read_text(), module.__file__, "exec"), vars(module))
        return module

    return load_module


@pytest.fixture
def apply_variant(lab, load_module, program):
    """Return a function that patches `app.py`, checks the reloaded tools, and returns the export."""

    def apply_variant(overrides, dependencies=()):
        def read_tools():
            return rl.read_tools([load_module(name) for name in (*dependencies, "app")][-1].SOURCE)

        lab.load(tools := read_tools())
        variant = lab.variant("winner", overrides)
        export = lab.export("winner", "winner.patch")
        if export.path:
            subprocess.run([program("git"), "apply", "winner.patch"], check=True)
        unpatched_names = {entry.tool for entry in export.unpatched}
        expected = [tool if tool.name in unpatched_names else variant.apply_to_tool(tool) for tool in tools]
        assert [(tool.name, tool.description, tool.input_schema) for tool in read_tools()] == [
            (tool.name, tool.description, tool.input_schema) for tool in expected
        ]
        return export

    return apply_variant


def write_app(framework, functions=FUNCTIONS):
    header, decorator, source = HEADERS[framework]
    keyword = "description_override" if framework == "openai-agents" else "description"
    if framework == "mcp":
        functions = functions.replace("@DECORATOR\n", "@DECORATOR()\n")
    functions = functions.replace("DECORATOR", decorator).replace("KEYWORD", keyword)
    imports = "from typing import Annotated\nfrom pydantic import Field\n" * ("Annotated" in functions)
    Path("app.py").write_text(f"{imports}{header}\n{functions}\nSOURCE = {source}\n")


@pytest.mark.parametrize("description", DESCRIPTIONS)
@pytest.mark.parametrize("framework", HEADERS)
def test_decorated_functions(apply_variant, framework, description):
    write_app(framework)
    override = {"description": description, "parameters": {"city": "The city's name.", "days": "How many."}}
    assert not apply_variant(dict.fromkeys(["one_line", "sections", "options"], override)).unpatched
    assert "# A comment." in Path("app.py").read_text() and "For maintainers." in Path("app.py").read_text()


@pytest.mark.parametrize("framework", ["langchain", "pydantic-ai", "openai-agents", "fastmcp"])
def test_rewording_changes_only_the_docstrings_text(lab, apply_variant, load_module, framework):
    write_app(framework)
    original = Path("app.py").read_text()
    old_description = rl.read_tools(load_module("app").SOURCE)[1].description
    apply_variant({"sections": old_description.replace("Old, on", "New, on")})
    assert Path("app.py").read_text() == original.replace("Old, on", "New, on")


def test_langchain_constructors_classes_and_schemas(apply_variant):
    Path("schemas.py").write_text(
        '''\
"""Arguments."""
from __future__ import annotations
import pydantic

class Location(pydantic.BaseModel):
    city: str = pydantic.Field(description="Old city.")
    days: int = 3
'''
    )
    Path("app.py").write_text(
        '''\
from langchain_core.tools import BaseTool, StructuredTool, Tool, tool
from schemas import Location

DESCRIPTION = "Old constant."

class Weather(BaseTool):
    name: str = "subclass"
    description: str = "Old attribute."
    args_schema: type = Location

    def _run(self, city, days): ...

@tool("parsed", parse_docstring=True)
def forecast(city: str, days: int):
    """Old.

    Args:
        city: Old city.
    """

def look_up(city: str): ...

SOURCE = [
    Weather(),
    forecast,
    StructuredTool.from_function(func=look_up, name="constructed", description=DESCRIPTION),
    Tool(name="simple", func=lambda text: text, description="Old lambda."),
]
'''
    )
    override = {"description": "New.\n\nAnd more.", "parameters": {"city": "New city.", "days": "New days."}}
    constructed = {"description": "New constant.", "parameters": {"city": "New city."}}
    overrides = {
        "subclass": override,
        "parsed": override,
        "constructed": constructed,
        "simple": "New lambda.",
    }
    assert not apply_variant(overrides, ["schemas"]).unpatched


def test_pydantic_ai_context_prefix_and_model_parameter(apply_variant):
    Path("app.py").write_text(
        '''\
from pydantic import BaseModel
from pydantic_ai import FunctionToolset, RunContext, Tool

class Address(BaseModel):
    city: str

def ship(address: Address): ...

def get_cart(context: RunContext[dict], limit: int):
    """Old."""

SOURCE = FunctionToolset([Tool(ship, description="Old option."), get_cart]).prefixed("shop")
'''
    )
    overrides = {
        "shop_ship": {"description": "New option.", "parameters": {"city": "The city."}},
        "shop_get_cart": {"description": "New.", "parameters": {"limit": "How many."}},
    }
    assert not apply_variant(overrides).unpatched


def test_text_that_cannot_be_patched_is_listed_with_its_reason(apply_variant):
    Path("app.py").write_text(
        '''\
from agents import Agent, function_tool

SHARED = "Old."

@function_tool(description_override=SHARED)
def first(): ...

@function_tool(description_override=SHARED)
def second(): ...

@function_tool(description_override=f"{SHARED} More.")
def computed():
    """Old. More."""

def plain():
    """Old."""

tools = [first, second, computed, function_tool(plain), function_tool(plain, name_override="alias")]
SOURCE = Agent(name="Triage", tools=tools, handoffs=[Agent(name="Billing")])
'''
    )
    reasons = {
        "first": "shared",
        "computed": "outside",
        "alias": "same docstring",
        "transfer_to_billing": "file",
    }
    unpatched = apply_variant(dict.fromkeys(reasons, "New.")).unpatched
    assert {entry.tool for entry in unpatched if reasons[entry.tool] in entry.reason} == reasons.keys()
