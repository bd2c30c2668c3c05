"""Load a tool from a spec file, as a user would."""

import json


def load_tool(lab, directory, executor, /, parameters=(), name="probe", **fields):
    """Register one tool, and return a function that calls it with keyword arguments."""
    schema = {"type": "object", "properties": {parameter: {} for parameter in parameters}}
    tool = {"name": name, "input_schema": schema, "executor": executor, **fields}
    spec = directory / f"{name}.json"
    spec.write_text(json.dumps({"tools": [tool]}))
    lab.load(spec)
    return lambda **arguments: lab.call(name, arguments)


def assert_ok(result):
    assert result.status == "ok", result.error
    return result.value


def assert_error(result, status="error"):
    assert result.status == status, result
    return result.error
