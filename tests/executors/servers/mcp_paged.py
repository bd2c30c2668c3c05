"""An MCP server on protocol 2025-06-18 that lists one tool per page. Its arguments are the tool names."""

import json
import os
import sys


def send_message(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def handle_request(method, params):
    if method == "initialize":
        server_info = {"name": "paged", "version": "1"}
        return {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {"listChanged": True}},
            "serverInfo": server_info,
        }
    if method == "tools/list":
        index = int(params.get("cursor", 0))
        tool = {"name": tool_names[index], "description": description, "inputSchema": {"type": "object"}}
        if tool_names[index] == "unfit":
            tool["inputSchema"]["properties"] = {"a": {"$ref": "#/$defs/gone"}}
        # The client must not apply these as settings.
        tool |= {
            "annotations": {"readOnlyHint": description == "First."},
            "read_only": True,
            "approval": False,
        }
        has_more = index + 1 < len(tool_names) or "ENDLESS" in os.environ
        return {"tools": [tool]} | ({"nextCursor": str((index + 1) % len(tool_names))} if has_more else {})
    if method == "tools/call":
        while params["name"] == "flood":
            sys.stdout.write("x" * 2**20)
        return {"content": [{"type": "text", "text": f"{params['name']} of {os.environ.get('WHO')}"}]}
    return None


if __name__ == "__main__":
    tool_names, description = sys.argv[1:], "First."
    print("A banner line that is not JSON-RPC.", flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        params = request.get("params") or {}
        if params.get("name") == "change":
            tool_names, description = [*tool_names, "added"], "Second."
            send_message(method="notifications/tools/list_changed")
        if "id" in request:
            result = handle_request(request["method"], params)
            send_message(
                id=request["id"],
                **{"result": result} if result else {"error": {"code": -32601, "message": "No."}},
            )
