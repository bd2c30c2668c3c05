import asyncio
import pickle
import threading

import pytest

import reachlab as rl
from reachlab.core.background_loop import run_blocking
from reachlab.models.backend import Request, ToolSet

REQUEST = Request([{"role": "user", "content": "Go."}], ToolSet([]))


class FunctionBackend:
    name = "function"

    def __init__(self, function):
        self.complete_chat = function


def get_reply(function, on_text=None, **options):
    return run_blocking(
        rl.Model(backend=FunctionBackend(function), **options).generate_reply(REQUEST, on_text)
    )


def test_blocking_function_streams_and_reports_usage():
    def complete_chat(request, on_text):
        on_text("Hel"), on_text("lo.")
        assert request == {"model": "function", "messages": REQUEST.messages, "temperature": 0, "seed": 7}
        return {"content": "Hello.", "usage": {"prompt_tokens": 3, "completion_tokens": 2}, "model": "v2"}

    chunks = []
    reply = get_reply(complete_chat, chunks.append, seed=7, prices=(1e6, 2e6))
    assert (chunks, reply.cost, reply.model) == (["Hel", "lo."], 7, "v2")
    assert reply.message == {"role": "assistant", "content": "Hello."}


def test_blocking_functions_run_concurrently():
    barrier = threading.Barrier(4, timeout=30)

    def complete_chat(request, on_text):
        barrier.wait()
        return "Hi."

    async def gather_replies():
        return await asyncio.gather(*(model.generate_reply(REQUEST) for _ in range(4)))

    model = rl.Model(backend=FunctionBackend(complete_chat), concurrency=4)
    assert [reply.text for reply in asyncio.run(gather_replies())] == ["Hi."] * 4


@pytest.mark.parametrize(
    "error",
    [rl.TransientError("Busy."), rl.TransientError("Slow down.", retry_after=0.01), ConnectionResetError()],
)
def test_transient_error_is_retried(error):
    errors = [error]

    def complete_chat(request, on_text):
        if errors:
            raise errors.pop()
        return "Hi."

    assert get_reply(complete_chat).text == "Hi."


def test_bug_in_a_backend_is_a_model_error_that_keeps_its_cause():
    with pytest.raises(rl.ModelError, match="complete_chat raised KeyError: 'tools'") as caught:
        get_reply(lambda request, on_text: request["tools"])
    assert isinstance(caught.value.__cause__, KeyError)


@pytest.mark.parametrize("reply", [None, ["Hi."], {"text": "Hi."}, {"content": object()}])
def test_invalid_return_value_is_a_model_error(reply):
    with pytest.raises(rl.ModelError, match="complete_chat returned"):
        get_reply(lambda request, on_text: reply)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"backend": print}, "complete_chat"),
        ({"backend": FunctionBackend}, "must be an object"),
        ({"backend": FunctionBackend(print), "spec": "openai:m"}, "not both"),
        ({"backend": FunctionBackend(print), "base_url": "http://localhost"}, "does not apply to a backend"),
    ],
)
def test_invalid_backend_is_rejected(options, expected_message):
    with pytest.raises(rl.InputError, match=expected_message):
        rl.Model(**options)


def test_model_with_a_backend_can_be_pickled():
    model = rl.Model(backend=FunctionBackend(lambda request, on_text: "Hi."), protocol="text")
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.name, run_blocking(copy.generate_reply(REQUEST)).text) == ("custom:function", "Hi.")
    assert copy.dump_settings() == model.dump_settings()
