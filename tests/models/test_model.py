import pickle
import subprocess
import sys
from types import SimpleNamespace

import openai
import pytest

import reachlab as rl
from reachlab.core.background_loop import run_blocking
from reachlab.models.backend import Request, ToolSet
from reachlab.models.model import ModelCache
from tests.support.fake_openai_server import FakeOpenAIServer, build_answer

REQUEST = Request([{"role": "user", "content": "Go."}], ToolSet([]))
API_KEY = "sk-not-a-real-key"


def test_default_model_is_environment_variable_or_local(monkeypatch):
    models = ModelCache()
    assert models.resolve_model(None).name == "local"
    monkeypatch.setenv("REACHLAB_MODEL", "openai:qwen3:8b")
    assert models.resolve_model(None) is models.resolve_model("openai:qwen3:8b")
    assert rl.Model().name == "openai:qwen3:8b"


@pytest.mark.parametrize(
    ("spec", "options", "expected_message"),
    [
        ("gpt-5", {}, "Did you mean 'openai:gpt-5'"),
        ("claude-opus", {}, "Did you mean 'anthropic:claude-opus'"),
        ("qwen3:8b", {}, "Did you mean 'openai:qwen3:8b'"),
        ("anthropic/claude-opus", {}, r"Did you mean rl.Model\('anthropic:claude-opus'\)"),
        ("openai-responses:gpt-5", {}, "'openai:gpt-5', api='responses'"),
        ("azure_openai:prod", {}, "'openai:prod', client=AsyncAzureOpenAI"),
        ("bedrock/claude-v1:0", {}, "'anthropic:claude-v1:0', client=AsyncAnthropicBedrock"),
        ("ollama:qwen3:8b", {}, "'openai:qwen3:8b', base_url="),
        ("openai:x", {"api": "completions"}, "choose 'chat' or 'responses'"),
        ("anthropic:x", {"api": "chat"}, "choose 'messages'"),
        ("openai:", {}, "is not a valid model spec"),
        ("local", {"base_url": "http://localhost/v1"}, "base_url applies only to an endpoint"),
        ("openai:x", {"base_url": "localhost:8000"}, "not a URL"),
        ("openai:x", {"concurrency": 0}, "concurrency"),
        ("openai:x", {"protocol": "json"}, "Choose from"),
        ("openai:x", {"prices": 3}, "prices"),
        ("openai:x", {"stream": True}, "not an option"),
        ("openai:x", {"api_key": "sk-…"}, "Copy it again"),
    ],
)
def test_invalid_setting_error_names_the_setting(spec, options, expected_message):
    with pytest.raises(rl.InputError, match=expected_message):
        rl.Model(spec, **options)


def test_unwrapped_backend_or_client_error_shows_the_model_call(lab):
    with pytest.raises(rl.InputError, match=r"rl.Model\(backend=...\)"):
        lab.run("Hi.", model=SimpleNamespace(name="echo", complete_chat=lambda request, on_text: "Hi."))
    with pytest.raises(rl.InputError, match=r"rl.Model\('openai:NAME', client=...\)"):
        lab.run("Hi.", model=openai.AsyncOpenAI(base_url="http://127.0.0.1/v1", api_key="unused"))


def test_environment_credentials_are_sent_only_to_default_endpoint(monkeypatch):
    with (
        FakeOpenAIServer(build_answer("Hi.")) as default_server,
        FakeOpenAIServer(build_answer("Hi.")) as other_server,
    ):
        monkeypatch.setenv("OPENAI_BASE_URL", default_server.url)
        monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
        monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
        for model in (
            rl.Model("openai:x"),
            other_server.create_model(),
            other_server.create_model(api_key="own", headers={"X-A": "b"}),
        ):
            run_blocking(model.generate_reply(REQUEST))
    assert (default_server.headers[0]["Authorization"], default_server.headers[0]["OpenAI-Organization"]) == (
        f"Bearer {API_KEY}",
        "org-1",
    )
    assert [headers.get("Authorization") for headers in other_server.headers] == [None, "Bearer own"]
    assert "OpenAI-Organization" not in other_server.headers[0]
    assert other_server.headers[1]["X-A"] == "b"


def test_credentials_are_absent_from_repr_body_identity_and_reply():
    with FakeOpenAIServer(build_answer("Hi.")) as server:
        url = server.url.replace("//", f"//me:{API_KEY}@") + f"?key={API_KEY}"
        model = rl.Model("openai:x", base_url=url, api_key=API_KEY)
        reply = run_blocking(model.generate_reply(REQUEST))
    identity = run_blocking(model.get_identity())
    assert API_KEY not in f"{model} {model.name} {model.build_body(REQUEST)} {identity} {reply}"


def test_used_model_is_pickled_as_its_settings(monkeypatch):
    with FakeOpenAIServer(build_answer("Hi.")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
        model = rl.Model("openai:x", concurrency=3, protocol="text", seed=1, prices=(2, 8))
        run_blocking(model.generate_reply(REQUEST))
        pickled = pickle.dumps(model)
        monkeypatch.delenv("OPENAI_BASE_URL")
        copy = pickle.loads(pickled)
        assert run_blocking(copy.generate_reply(REQUEST)).text == "Hi."
    assert API_KEY.encode() not in pickled
    assert (copy.name, copy.concurrency, copy.pricing.find_prices().compute_cost(1e6, 5e5)) == (
        "openai-text:x",
        3,
        6,
    )
    assert copy.build_body(REQUEST) == model.build_body(REQUEST)
    assert copy is pickle.loads(pickled)


def test_sdk_is_imported_lazily_and_exit_prints_nothing():
    script = """
import sys, reachlab as rl
from reachlab.core.background_loop import run_blocking
from reachlab.models.backend import Request, ToolSet
model = rl.Model("openai:x", base_url=sys.argv[1])
assert "openai" not in sys.modules
print(run_blocking(model.generate_reply(Request([{"role": "user", "content": "Go."}], ToolSet([])))).text)
"""
    with FakeOpenAIServer(build_answer("Hi.")) as server:
        process = subprocess.run([sys.executable, "-c", script, server.url], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("Hi.\n", "")


def test_copies_of_two_equal_models_are_distinct():
    first, second = (pickle.loads(pickle.dumps(rl.Model("openai:x"))) for _ in range(2))
    assert first is not second
