"""Parse a model spec, such as `openai:NAME`."""

import os
import re

from reachlab.core.errors import InputError

PROVIDERS_BY_PREFIX = {"openai": "openai", "openai-text": "openai", "anthropic": "anthropic"}
_SPEC_FORMATS = "'local', 'local:FILE_OR_HUB_NAME', 'openai:NAME', 'openai-text:NAME' or 'anthropic:NAME'"
# The provider prefixes of LangChain, LiteLLM and pydantic-ai, and the equivalent `Model` arguments.
_FOREIGN_SPEC = re.compile(r"([\w-]+)[:/](.+)")
_ARGUMENTS_BY_FOREIGN_PREFIX = {
    "openai": "'openai:{}'",
    "anthropic": "'anthropic:{}'",
    "openai.chat": "'openai:{}', api='chat'",
    "openai.responses": "'openai:{}', api='responses'",
    "azure.*": "'openai:{}', client=AsyncAzureOpenAI(...)",
    "bedrock.*": "'anthropic:{}', client=AsyncAnthropicBedrock(...)",
    ".*vertex.*": "'anthropic:{}', client=AsyncAnthropicVertex(...)",
    "ollama.*|vllm|openrouter|groq|gemini": "'openai:{}', base_url=...",
}


def resolve_spec(spec: object) -> str:
    """Return `spec` without surrounding whitespace, or the default spec if it is `None`."""
    if spec is None:
        spec = os.environ.get("REACHLAB_MODEL", "").strip() or "local"
    if not isinstance(spec, str):
        raise InputError(
            f"model must be an rl.Model or one of {_SPEC_FORMATS}, not a {type(spec).__name__}."
            f"{_suggest_wrapper(spec)}"
        )
    return spec.strip()


def parse_spec(spec: object, backend: object) -> tuple[str, str]:
    """Return the prefix of the model's spec, which is `custom` for a `backend`, and the rest."""
    if backend is not None:
        if spec is not None:
            raise InputError(f"Pass either the spec {spec!r:.60} or backend, not both.")
        return "custom", str(getattr(backend, "name", ""))
    text = resolve_spec(spec)
    prefix, _, source = text.partition(":")
    if prefix == "local" or (prefix in PROVIDERS_BY_PREFIX and source):
        return prefix, source
    raise InputError(f"{text!r} is not a valid model spec. Use {_SPEC_FORMATS}.{_suggest_spec(text)}")


def _suggest_wrapper(value: object) -> str:
    """Return a hint if `value` is a backend or an SDK client, which must be wrapped in a `Model`."""
    if hasattr(value, "complete_chat"):
        return " Pass a backend as rl.Model(backend=...)."
    package = type(value).__module__.partition(".")[0]
    if package in PROVIDERS_BY_PREFIX:
        return f" Pass an SDK client as rl.Model('{package}:NAME', client=...)."
    return ""


def _suggest_spec(text: str) -> str:
    if match := _FOREIGN_SPEC.fullmatch(text):
        for pattern, arguments in _ARGUMENTS_BY_FOREIGN_PREFIX.items():
            if re.fullmatch(pattern, match[1], re.IGNORECASE):
                return f" Did you mean rl.Model({arguments.format(match[2])})?"
    if text.lower().startswith(("openai", "anthropic", "local", "custom")):
        return ""
    suggestion = f"{'anthropic' if text.startswith('claude') else 'openai'}:{text}"
    return f" Did you mean {suggestion!r}?"
