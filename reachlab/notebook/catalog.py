"""`%reach tools`: the tool list, with a search box and forms to edit a description or add a tool."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from reachlab.commands.command import CommandContext
from reachlab.commands.formatters import Listing, build_tool_listing
from reachlab.commands.tools import TOOLS
from reachlab.commands.variants import update_variant
from reachlab.core.errors import InputError, ReachlabError
from reachlab.core.unicode_escape import escape_invisible
from reachlab.notebook.live_output import LiveOutput, is_interactive

if TYPE_CHECKING:
    from reachlab.lab import Lab

_SCHEMA_PLACEHOLDER = "Optional, in JSON or YAML:\ntype: object\nproperties:\n  city: {type: string}"


class CatalogView:
    """The catalog widget. Each form calls the lab, and displays the outcome below its button."""

    def __init__(self, lab: Lab, variant: str, query: str) -> None:
        import ipywidgets as w

        from reachlab.notebook.widgets.page import PageWidget

        self._lab = lab
        self._is_expanded = False
        self._search_field = _create_field(
            w.Text, "Search", value=query, placeholder="Words in a name or description"
        )
        self._variant_dropdown = _create_field(
            w.Dropdown, "Wording", options=list(lab.variants()), value=variant
        )
        self._table = w.HTML()
        self._expand_button = w.Button(description="Show all rows")
        self._expand_button.on_click(self._expand_table)

        options = {
            "label": "Save wording",
            "storage_key": f"reachlab-drafts-{uuid.uuid4().hex}",
            "target_variant": "" if variant == "base" else variant,
        }
        self._description_editor = PageWidget("description_editor", self._save_description, options=options)

        self._tool_fields = [
            _create_field(w.Text, "Name"),
            _create_field(w.Textarea, "Description", rows=3),
            _create_field(w.Textarea, "Input schema", rows=4, placeholder=_SCHEMA_PLACEHOLDER),
        ]
        forms = _create_form_switcher(
            {
                "Reword a tool": w.VBox([self._description_editor]),
                "Add a tool": _create_form(self._tool_fields, "Add tool", self._add_tool),
            }
        )
        listing = self._update_table()
        self._search_field.observe(lambda _: self._refresh_output(), "value")
        self._variant_dropdown.observe(lambda _: self._refresh_output(), "value")
        toolbar = w.HBox([self._search_field, self._variant_dropdown])
        container = w.VBox([toolbar, self._table, self._expand_button, forms])
        self._output = LiveOutput(listing, container, mirror=False)

    def _update_table(self) -> Listing:
        try:
            listing = build_tool_listing(
                self._lab.tools(), self._lab.variant(self._variant_dropdown.value), self._search_field.value
            )
        except ReachlabError as error:
            listing = Listing("tools", str(error))
        if self._is_expanded:
            listing = replace(listing, max_html_rows=len(listing.rows))
        self._table.value = listing._repr_html_()
        self._expand_button.layout.display = None if len(listing.rows) > listing.max_html_rows else "none"
        tools = [(tool.name, escape_invisible(tool.name), tool.description) for tool in listing]
        self._description_editor.options = self._description_editor.options | {"tools": tools}
        return listing

    def _refresh_output(self) -> None:
        _set_dropdown_options(self._variant_dropdown, list(self._lab.variants()))
        self._output.set_content(self._update_table())

    def _expand_table(self, _: object) -> None:
        self._is_expanded = True
        self._refresh_output()

    def _save_description(self, message: dict[str, Any]) -> None:
        """Save a draft to the tool that `message` names, which the current search may exclude."""
        tool, description, variant = message["values"]
        editor, variant = self._description_editor, variant.strip()
        editor.value = ""
        if not tool:
            raise InputError("There is no tool to reword. Add one, or clear the search.")
        if not variant:
            raise InputError("The variant name must not be empty.")
        update_variant(self._lab, variant, {tool: {"description": description}})
        self._refresh_output()
        self._variant_dropdown.value = variant
        editor.options = editor.options | {"saved_draft": (tool, description, uuid.uuid4().hex)}
        editor.value = _render_outcome(f"Saved the wording of {tool} in {variant}.")

    def _add_tool(self, name: str, description: str, schema_text: str) -> str:
        from reachlab.notebook.schema_field import parse_schema_field

        submitted_values, name = [name, description, schema_text], name.strip()
        if not name:
            raise InputError("The tool name must not be empty.")
        if any(tool.name == name for tool in self._lab.tools()):
            raise InputError(f"A tool is already named {name!r}. Reword it, or choose another name.")
        schema = parse_schema_field(schema_text)
        [tool] = self._lab.load([{"name": name, "description": description, "input_schema": schema}])
        # Other values are the next tool, typed while this message was queued.
        if [field.value for field in self._tool_fields] == submitted_values:
            for field in self._tool_fields:
                field.value = ""
        self._refresh_output()
        return (
            f"Added {name}({', '.join(tool.parameters)}). It is lost when the kernel stops; "
            "to keep it, define it in a %%reach tool cell."
        )


def _render_outcome(message: str) -> str:
    from reachlab.display.html import render_html

    return render_html("notebook/outcome.html", message=message)


def _create_field(widget_class: Any, label: str, **options: Any) -> Any:
    return widget_class(
        description=label,
        layout={"width": "auto", "flex": "1 1 auto"},
        style={"description_width": "10em"},
        **options,
    )


def _set_dropdown_options(dropdown: Any, names: list[str]) -> None:
    """Set the options of `dropdown` to `names`, keeping the selection if it is among them."""
    options = tuple((escape_invisible(name), name) for name in names)
    if options != dropdown.options:
        selected_name = dropdown.value if dropdown.value in names else next(iter(names), None)
        with dropdown.hold_trait_notifications():
            dropdown.options = options
        dropdown.value = selected_name


def _create_form(fields: list[Any], label: str, on_submit: Callable[..., str]) -> Any:
    """Create a form. Its click message has the field values: the kernel's are stale while a cell runs."""
    import ipywidgets as w

    from reachlab.notebook.widgets.page import PageWidget

    def handle_click(click: dict[str, Any]) -> None:
        button.value = ""
        button.value = _render_outcome(on_submit(*click["values"]))

    button = PageWidget(
        "submit", handle_click, options={"label": label, "fields": [field.model_id for field in fields]}
    )
    return w.VBox([*fields, button])


def _create_form_switcher(forms: dict[str, Any]) -> Any:
    """Show one of `forms` at a time. Toggle buttons are keyboard-accessible on every front end."""
    import ipywidgets as w

    toggle = w.ToggleButtons(options=list(forms))

    def show_selected_form(_: object = None) -> None:
        for title, form in forms.items():
            form.layout.display = None if title == toggle.value else "none"

    show_selected_form()
    toggle.observe(show_selected_form, "value")
    return w.VBox([toggle, *forms.values()], layout={"margin": "8px 0 0"})


def _handle_tools(context: CommandContext, query: str, variant: str) -> object:
    listing = TOOLS.execute(context, query=query, variant=variant)
    if not is_interactive():
        return listing
    CatalogView(context.lab, variant, query)
    return None


COMMANDS = [TOOLS.wrap(_handle_tools)]
