"""Build a local model's prompt, with tagged JSON calls: the format that small models are trained on.

The embedded model's tool selection accuracy depends on two choices: this format instead of
Thought/Action lines, and putting each description before its tool's name.
"""

import re
from dataclasses import replace
from typing import Any

from reachlab.core.case import Message
from reachlab.models.backend import Request, ToolSet
from reachlab.models.text_protocol.history import (
    Call,
    Dialect,
    escape_special_tokens,
    flatten_messages,
    format_json,
)

_TAG = re.compile(r"<(?=/?tool(?:s|_call|_response)>)")
# Special tokens from the embedded model's training on code, which look like ordinary markup.
_CODE_TOKEN = re.compile(r"<(?=(?:repo_?name|filename|(?:file|gh|issue|jupyter|empty)_[a-z]+)>)")
_INSTRUCTIONS_PREFIX = """\
You are an expert in calling functions. You get a request and a set of functions, and you make the \
function calls that fulfil the request.

These are the tools:
"""
_INSTRUCTIONS_SUFFIX = """

Reply ONLY in the following format, with arguments of the right type and no other text.
<tool_call>[
{"name": "function_name", "arguments": {"key": "value"}},
... (more calls if needed)
]</tool_call>"""
_ANSWER_DESCRIPTION = "Answer directly, when no tool fits the request."


def build_prompt(request: Request) -> list[Message]:
    """Return the messages of `request`, with the tools in the system prompt.

    A few-shot example is added only after the first tool result, so that it cannot bias the first selection.
    """
    if request.tool_set.tools and any(message["role"] == "tool" for message in request.messages):
        request = replace(request, messages=[*_EXAMPLE_MESSAGES, *request.messages])
    return [
        {**turn, "content": escape_special_tokens(turn["content"], _CODE_TOKEN)}
        for turn in flatten_messages(request, _TAGGED_DIALECT)
    ]


def get_answer_action_name(tool_set: ToolSet) -> str:
    """Return a name for the direct-answer action that collides with no tool in `tool_set`."""
    name = "answer"
    while name in tool_set.tools:
        name += "_directly"
    return name


def build_name_prefill(calls: list[Call]) -> str:
    """Return the reply text that precedes the next call's name."""
    return "<tool_call>[" + "".join(f"{_format_call(*call)}, " for call in calls) + '{"name": "'


def build_arguments_prefill(calls: list[Call], name: str) -> str:
    """Return the reply text that precedes the next call's arguments."""
    return f'{build_name_prefill(calls)}{format_json(name)[1:]}, "arguments":'


def build_answer_prefill(tool_set: ToolSet) -> str:
    """Return the reply text that precedes the first character of the answer."""
    return build_arguments_prefill([], get_answer_action_name(tool_set)) + ' {"text": "'


def _format_instructions(tool_set: ToolSet) -> str:
    tools = [(_ANSWER_DESCRIPTION, get_answer_action_name(tool_set), "{text: string}")]
    tools += [
        (tool.description, tool.name, _format_object_schema(tool.input_schema))
        for tool in tool_set.tools.values()
    ]
    tool_list = "\n".join(
        f"{description}\n{_format_call(name, fields)}\n" for description, name, fields in tools
    )
    return f"{_INSTRUCTIONS_PREFIX}<tools>\n{_escape_tags(tool_list)}</tools>{_INSTRUCTIONS_SUFFIX}"


def _format_object_schema(schema: dict[str, Any]) -> str:
    """Format an object `schema` losslessly, in about a third of the tokens of its JSON.

    >>> days = {"type": "integer", "maximum": 7, "description": "How many."}
    >>> _format_object_schema({"properties": {"days": days}})
    '{days?: integer "How many." {"maximum": 7}}'
    """
    properties, required = schema.get("properties", {}), schema.get("required", [])
    if not (isinstance(properties, dict) and isinstance(required, list)) or any(
        not isinstance(name, str) or name not in properties for name in required
    ):
        return format_json(schema)
    fields = (
        f"{name}{'' if name in required else '?'}: {_format_type(property_schema)}"
        for name, property_schema in properties.items()
    )
    other_keywords = {
        key: value for key, value in schema.items() if key not in ("type", "properties", "required")
    }
    return f"{{{', '.join(fields)}}}" + (f" {format_json(other_keywords)}" if other_keywords else "")


def _format_type(schema: Any) -> str:
    if not isinstance(schema, dict) or not isinstance(schema.get("type"), str):
        return format_json(schema)
    other_keywords = dict(schema)
    description = [format_json(other_keywords.pop("description"))] if "description" in other_keywords else []
    if other_keywords["type"] == "object" and "properties" in other_keywords:
        return " ".join([_format_object_schema(other_keywords), *description])
    type_name = other_keywords.pop("type")
    if type_name == "array" and "items" in other_keywords:
        type_name = f"[{_format_type(other_keywords.pop('items'))}]"
    return " ".join([type_name, *description, *([format_json(other_keywords)] if other_keywords else [])])


def _format_assistant_turn(text: str, calls: list[Call], tool_set: ToolSet) -> str:
    if not calls and not tool_set.tools:
        return text
    calls = calls or [(get_answer_action_name(tool_set), format_json({"text": text}))]
    return f"<tool_call>[{_escape_tags(', '.join(_format_call(*call) for call in calls))}]</tool_call>"


def _format_call(name: str, arguments: str) -> str:
    return f'{{"name": {format_json(name)}, "arguments": {arguments}}}'


def _escape_tags(text: str) -> str:
    return escape_special_tokens(text, _TAG)


def _format_result(text: str) -> str:
    return f"<tool_response>{_escape_tags(text)}</tool_response>"


def _build_example_step(name: str, arguments: dict[str, Any], result: str) -> list[Message]:
    call = {"function": {"name": name, "arguments": arguments}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": result}]


_TAGGED_DIALECT = Dialect(_format_instructions, _format_assistant_turn, _escape_tags, _format_result)
_EXAMPLE_MESSAGES = [
    {"role": "user", "content": "How deep is the lake where the ferry Alba sails?"},
    *_build_example_step("locate_ferry", {"ferry": "Alba"}, '{"lake": "Varn"}'),
    *_build_example_step("measure_lake", {"lake": "Varn"}, "84"),
    {"role": "assistant", "content": "The Alba sails on Lake Varn, which is 84 metres deep."},
]
