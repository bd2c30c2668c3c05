"""Generate docs/api.md from the signatures and docstrings of the names in `reachlab.__all__`.

python scripts/generate_api_reference.py
"""

import inspect
import re
import textwrap
from annotationlib import Format, ForwardRef, get_annotations, type_repr
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import reachlab as rl
from reachlab.lab.signatures import get_field_descriptions
from reachlab.sources.tools.docstrings import split_docstring

COMMAND = "python scripts/generate_api_reference.py"
OUTPUT_PATH = Path(__file__).parents[1] / "docs/api.md"
SIGNATURE_WIDTH = 100

LAB_SECTIONS = {
    "Tools": ("tools", "tool_review"),
    "Variants": ("variants",),
    "Comparisons": ("comparisons",),
    "Optimization": ("optimization",),
    "Tool calls and agent runs": ("calls", "runs"),
    "Approvals": ("approvals",),
    "Permissions and limits": ("policy",),
    "Tasks": ("tasks",),
    "Serving": ("server",),
    "The call log": ("logs",),
    "Production traffic": ("traffic",),
    "Closing": ("base",),
}
"""The modules of `reachlab.lab` whose methods each section lists."""

INTERNAL_MEMBERS = {
    "Comparison": "arms scored_trials scores",
    "Lab": "add_close_callback add_decision_callback add_label_callback get_labels",
    "Model": "build_body concurrency dump_settings generate_reply get_identity",
    "ReachlabError": "format_for_caller",
    "Result": "allow_redacted require_value",
    "Run": "add_watcher find_ticket get_pending_tickets load_tickets resolve_model resume_in_background",
    "Variant": "apply_system_prompt apply_to_tools check_tool_names copy_with_descriptions serialize_changes",
}
"""Members without a leading underscore that exist only for reachlab's other modules."""


def generate_page() -> str:
    """Return the Markdown text of the reference."""
    names = sorted(rl.__all__, key=lambda name: (name != "Lab", name.endswith("Error"), name))
    blocks = [
        f"<!-- Generated from the docstrings. Do not edit; run: {COMMAND} -->",
        "# API reference",
        "Every name is an attribute of `reachlab`. The examples assume `import reachlab as rl` and"
        " `lab = rl.Lab()`.\nThe [tutorial](tutorial.md) shows them in use, and"
        " [Magics and commands](commands.md) lists the equivalent commands.",
        " · ".join(f"[`{name}`](#{name.lower()})" for name in names),
    ]
    for name in names:
        value = getattr(rl, name)
        blocks.append(f"## `{name}`")
        blocks += format_class(value) if inspect.isclass(value) else format_callable(f"rl.{name}", value)
    return "\n\n".join(filter(None, blocks)) + "\n"


def format_class(cls: type) -> Iterator[str]:
    """Yield the Markdown blocks for `cls`: its constructor, attributes and methods."""
    if cls in (rl.Lab, rl.Model):  # The other classes are records, results or exceptions.
        yield from format_callable(f"rl.{cls.__name__}", cls)
    else:
        yield from format_docstring(inspect.getdoc(cls) or "")
    if issubclass(cls, Exception):
        yield f"Subclass of {' and '.join(f'`{base.__name__}`' for base in cls.__bases__)}."

    members = list_public_members(cls)
    if attributes := "\n".join(format_attributes(cls, members)):
        yield f"Attributes:\n\n{attributes}"
    methods = {name: member for name, member in members.items() if inspect.isfunction(member)}
    yield from format_lab_methods(methods) if cls is rl.Lab else format_methods(cls, methods, "###")


def format_lab_methods(methods: dict[str, Any]) -> Iterator[str]:
    """Yield an index of `Lab`'s `methods`, and then the methods by section."""
    sections = {
        title: {
            name: method
            for module in modules
            for name, method in methods.items()
            if method.__module__ == f"reachlab.lab.{module}"
        }
        for title, modules in LAB_SECTIONS.items()
    }
    if unlisted_names := methods.keys() - chain(*sections.values()):
        raise ValueError(f"No section lists {sorted(unlisted_names)}. Add their modules to LAB_SECTIONS.")
    yield "| Section | Methods |\n|---|---|\n" + "\n".join(
        f"| {title} | {', '.join(f'[`{name}`](#lab{name})' for name in section)} |"
        for title, section in sections.items()
    )
    for title, section in sections.items():
        yield f"### {title}"
        yield from format_methods(rl.Lab, section, "####")


def list_public_members(cls: type) -> dict[str, Any]:
    """Return the public members of `cls` in source order, with those of its undocumented base classes."""
    owners = [
        owner
        for owner in reversed(cls.__mro__)
        if owner.__module__.startswith("reachlab.") and (owner is cls or owner.__name__ not in rl.__all__)
    ]
    members = {name: member for owner in owners for name, member in vars(owner).items() if name[0] != "_"}
    internal_names = INTERNAL_MEMBERS.get(cls.__name__, "").split()
    if unknown_names := [name for name in internal_names if name not in members]:
        raise ValueError(f"{cls.__name__} has no member {unknown_names}. Update INTERNAL_MEMBERS.")
    return {name: member for name, member in members.items() if name not in internal_names}


def format_attributes(cls: type, members: dict[str, Any]) -> Iterator[str]:
    """Yield a list item for each field and property of `cls`."""
    descriptions = get_field_descriptions(cls)
    for name, annotation in get_annotations(cls, format=Format.STRING).items():
        if not name.startswith("_"):
            yield format_list_item(name, annotation, descriptions.get(name, ""))
    for name, member in members.items():
        if isinstance(member, property | cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            annotation = get_annotations(getter, format=Format.STRING)["return"]
            yield format_list_item(name, annotation, inspect.getdoc(getter) or "")


def format_methods(cls: type, methods: dict[str, Any], heading_prefix: str) -> Iterator[str]:
    """Yield a heading and the Markdown blocks for each of `methods`."""
    for name, method in methods.items():
        yield f"{heading_prefix} `{cls.__name__}.{name}`"
        is_async = inspect.iscoroutinefunction(method)
        # `acompare` has the parameters of `compare`, which are listed once.
        has_sync_version = is_async and name.removeprefix("a") in methods.keys() - {name}
        call_name = f"{'await ' if is_async else ''}{cls.__name__.lower()}.{name}"
        yield from format_callable(call_name, method, list_parameters=not has_sync_version)


def format_callable(
    name: str, function: Callable[..., Any], *, list_parameters: bool = True
) -> Iterator[str]:
    """Yield the signature, description, parameter list and example of `function`."""
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "self"]
    untyped_parameters = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return_type = "" if inspect.isclass(function) else format_annotation(signature.return_annotation)
    call = f"{name}{inspect.Signature(untyped_parameters)}" + (f" -> {return_type}" if return_type else "")
    wrapped_call = textwrap.fill(call, SIGNATURE_WIDTH, subsequent_indent="    ", break_on_hyphens=False)
    yield f"```python notest\n{wrapped_call}\n```"

    docstring = re.sub(r"^( +)\*+(?=\w+:)", r"\1", inspect.getdoc(function) or "", flags=re.MULTILINE)
    text, descriptions = split_docstring(docstring, signature.parameters)
    prose, example = format_docstring(text)
    yield prose
    if list_parameters:
        yield "\n".join(
            format_list_item(parameter.name, parameter.annotation, descriptions.get(parameter.name, ""))
            for parameter in parameters
        )
    yield example


def format_docstring(docstring: str) -> tuple[str, str]:
    """Return the prose of `docstring`, and its doctest in a `pycon` fence, which the docs' tests skip."""
    prose, prompt, doctest = docstring.partition("\n>>> ")
    return link_pages(prose.strip()), f"```pycon\n>>> {doctest.strip()}\n```" if prompt else ""


def format_list_item(name: str, annotation: object, description: str) -> str:
    """Return a list item for a parameter or an attribute."""
    type_name = format_annotation(annotation)
    label = f"`{name}` (`{type_name}`)" if type_name else f"`{name}`"
    return f"- {label}: {link_pages(' '.join(description.split()))}" if description else f"- {label}"


def format_annotation(annotation: object) -> str:
    """Return `annotation` without module prefixes, or an empty string if it is `Any` or absent."""
    if annotation is inspect.Parameter.empty:
        return ""
    if isinstance(annotation, ForwardRef):
        annotation = annotation.__forward_arg__
    text = annotation if isinstance(annotation, str) else type_repr(annotation)
    text = re.sub(r"\b(?:[a-z_]+\.)+(?=[A-Za-z])", "", text)
    return "" if text == "Any" else text


def link_pages(text: str) -> str:
    """Convert each `docs/NAME.md` in `text` to a relative link."""
    return re.sub(r"\bdocs/([\w-]+\.md)", r"[\1](\1)", text)


if __name__ == "__main__":
    OUTPUT_PATH.write_text(generate_page(), encoding="utf-8")
