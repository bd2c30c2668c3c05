"""A scripted model on loopback, for four wire formats. It calls two tools, and then answers."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

CALLS = {"call_a1": ("track_parcel", {"number": 7}), "call_b2": ("get_weather", {"city": "Oslo"})}
ANSWER = "Parcel 7 is in Bergen."
MODEL = "scripted"


def build_chat_reply(has_results):
    calls = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for call_id, (name, arguments) in CALLS.items()
    ]
    message = {"content": ANSWER} if has_results else {"content": None, "tool_calls": calls}
    choice = {"index": 0, "message": {"role": "assistant", **message}}
    return {
        "object": "chat.completion",
        "created": int(time.time()),
        "choices": [choice | {"finish_reason": "stop" if has_results else "tool_calls"}],
        "usage": {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10},
    }


def build_responses_reply(has_results):
    calls = [
        {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name}
        | {"arguments": json.dumps(arguments)}
        for call_id, (name, arguments) in CALLS.items()
    ]
    text = {"type": "output_text", "text": ANSWER, "annotations": []}
    answer = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [text]}
    return {
        "object": "response",
        "created_at": int(time.time()),
        "status": "completed",
        "output": [answer] if has_results else calls,
    }


def build_anthropic_reply(has_results):
    calls = [
        {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
        for call_id, (name, arguments) in CALLS.items()
    ]
    return {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "text", "text": ANSWER}] if has_results else calls,
        "stop_reason": "end_turn" if has_results else "tool_use",
        "usage": {"input_tokens": 9, "output_tokens": 1},
    }


def build_gemini_reply(has_results):
    calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in CALLS.values()]
    content = {"role": "model", "parts": [{"text": ANSWER}] if has_results else calls}
    return {"candidates": [{"content": content, "finishReason": "STOP"}], "modelVersion": MODEL}


_BUILDERS = {
    "completions": build_chat_reply,
    "responses": build_responses_reply,
    "messages": build_anthropic_reply,
    f"{MODEL}:generateContent": build_gemini_reply,
}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        has_results, route = "Bergen" in text, self.path.rpartition("/")[2]
        reply = _BUILDERS[route](has_results)
        if route == "responses":  # This API repeats the request's settings in its reply.
            request = json.loads(text)
            reply |= {"tools": request["tools"], "instructions": request.get("instructions")}
        if not route.endswith("generateContent"):
            reply |= {"id": f"reply_{1 + has_results}", "model": MODEL}
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def start_server():
    """Serve on a daemon thread, and return the base URL."""
    server = HTTPServer(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
