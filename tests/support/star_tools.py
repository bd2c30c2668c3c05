"""A small tool list, and a variant that merges two of its tools."""


def build_definition(name, **types):
    schema = {"type": "object", "properties": {key: {"type": value} for key, value in types.items()}}
    return {"name": name, "description": f"Call {name}.", "inputSchema": schema}


TOOLS = [
    build_definition("star", repo="string"),
    build_definition("unstar", repo="string"),
    build_definition("issue_write", method="string", title="string", number="integer"),
]
SET_STAR = build_definition("set_star", repo="string", starred="boolean")
MERGE = {
    "add_tools": [SET_STAR],
    "remove_tools": ["star", "unstar"],
    "label_map": {"star": "set_star", "unstar": "set_star"},
}
