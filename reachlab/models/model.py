"""`Model`: selects a driver, and holds its settings."""

import os
import pickle
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

from reachlab.core.background_loop import run_in_background
from reachlab.core.boundary import defer_interrupts
from reachlab.core.errors import InputError, ModelError
from reachlab.models.backend import Driver, Reply, Request, TextCallback
from reachlab.models.custom_backend import Backend
from reachlab.models.endpoint.providers import ENVIRONMENT_VARIABLES
from reachlab.models.pricing import Pricing
from reachlab.models.settings import check_numbers, check_option_names, drop_none, reject_settings
from reachlab.models.spec import PROVIDERS_BY_PREFIX, parse_spec, resolve_spec
from reachlab.models.truncation import TruncationDetector

_UNPICKLED_MODEL_CACHE_SIZE = 16


class Model:
    """A model: `local`, `local:FILE_OR_HUB_NAME`, `openai:NAME`, `anthropic:NAME`, or your own `backend`.

    `spec` defaults to `REACHLAB_MODEL`, else `local`. The constructor loads and sends nothing.

    Args:
        base_url: The endpoint; by default `OPENAI_BASE_URL` or `ANTHROPIC_BASE_URL`, else the provider's.
        api_key: By default `OPENAI_API_KEY` or `ANTHROPIC_API_KEY`, sent to the default endpoint only.
        api: For `openai:`, `responses` or `chat`. By default `responses` at OpenAI's host, else `chat`.
        client: An async client of the `openai` or `anthropic` package, such as `AsyncAzureOpenAI`, or a
            function that creates one. It replaces `base_url` and `api_key`.
        backend: An object that implements `rl.Backend`. It replaces `spec`.
        concurrency: The maximum number of concurrent requests, across all users of this `Model`.
        protocol: `native` function calling, or `text` with the tools in the prompt.
            `auto` is text for `openai-text:` and `local`, and otherwise native.
        timeout: Seconds for one request, from its first byte to the reply's last.
        retries: The number of retries after a transient error.
        temperature: Replaces the default of 0.
        max_tokens: The maximum number of tokens in each reply.
        prices: US dollars per million input and output tokens, then optionally cache-read and cache-write
            tokens. By default, those in the `genai-prices` package.
        headers: Additional HTTP headers.
        options: Additional request fields, such as `seed`; for `local`, the runtime's options.

    >>> rl.Model("openai:qwen3", base_url="http://localhost:11434/v1", concurrency=4)
    Model('openai:qwen3', base_url='http://localhost:11434/v1')
    """

    @defer_interrupts
    def __init__(
        self,
        spec: str | None = None,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api: Literal["chat", "responses"] | None = None,
        client: Any = None,
        backend: Backend | None = None,
        concurrency: int | None = None,
        protocol: Literal["auto", "native", "text"] = "auto",
        timeout: float | None = None,
        retries: int | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        prices: tuple[float, ...] | None = None,
        headers: dict[str, str] | None = None,
        **options: Any,
    ) -> None:
        if protocol not in ("auto", "native", "text"):
            raise InputError(f"protocol is {protocol!r}. Choose from 'auto', 'native' and 'text'.")
        check_option_names(options)
        check_numbers(1, concurrency=concurrency, max_tokens=max_tokens)
        check_numbers(0.001, timeout=timeout)
        check_numbers(0, retries=retries, temperature=temperature)
        self._id = os.urandom(16)
        self._overrides = drop_none(temperature=temperature, max_tokens=max_tokens)
        self._address: str | None = None
        self._client_name: str | None = None
        settings = drop_none(base_url=base_url, api_key=api_key, api=api, client=client, backend=backend)
        settings |= drop_none(timeout=timeout, retries=retries, headers=headers)
        options |= drop_none(concurrency=concurrency)

        provider, source = parse_spec(spec, backend)
        self._driver: Driver
        if provider == "local":
            from reachlab.models.local.backend import LocalBackend

            unsupported = settings | ({"protocol='native'": True} if protocol == "native" else {})
            reject_settings(unsupported, (), "applies only to an endpoint. Use Model('openai:NAME', ...).")
            self._driver, self.name = LocalBackend(source or None, **options), resolve_spec(spec)
        else:
            use_text_protocol = protocol == "text" or (protocol == "auto" and provider == "openai-text")
            self._create_endpoint_driver(provider, source, use_text_protocol, settings, options)
        self.is_pinned = provider == "local"
        """Whether the identity is the hash of the weights, so that cached trials need no drift check."""
        self.is_verified = False
        """Whether the latest request showed the API key and model name to be valid."""
        self.pricing = Pricing(prices, self.name, self._address, options)
        self._truncation = TruncationDetector(self.name, self._address, self._driver.generate_reply)
        self._settings = {"spec": self.name, "prices": prices, **settings, **self._overrides, **options}

    def _create_endpoint_driver(
        self,
        prefix: str,
        name: str,
        use_text_protocol: bool,
        settings: dict[str, Any],
        options: dict[str, Any],
    ) -> None:
        """Set the driver, name and address. Add to `settings` what a copy needs to behave the same."""
        from reachlab.models.endpoint.factory import create_driver

        provider = PROVIDERS_BY_PREFIX.get(prefix, prefix)
        self._driver = driver = create_driver(provider, name, use_text_protocol, settings, options)
        self.name = f"{provider}{'-text' if use_text_protocol and provider == 'openai' else ''}:{name}"
        if provider != "custom":
            self._address = driver.transport.address
        self._client_name = driver.transport.client_name
        settings |= drop_none(base_url=driver.transport.url)
        if use_text_protocol and provider != "openai":
            settings["protocol"] = "text"

    def dump_settings(self) -> dict[str, Any]:
        """Return the settings that are safe to store: no credentials, and only a client's class name."""
        settings = {
            name: self._client_name if name in ("client", "backend") else value
            for name, value in self._settings.items()
            if name not in ("api_key", "headers")
        }
        return settings | drop_none(base_url=self._address)

    @property
    def concurrency(self) -> int:
        """The maximum useful number of concurrent requests."""
        return self._driver.concurrency

    async def get_identity(self) -> str:
        """Return the endpoint, model and routing hash, or the model file's hash, for the trial cache key."""
        return await run_in_background(self._driver.get_identity())

    def build_body(self, request: Request, *, as_sent: bool = False) -> bytes:
        """Serialize `request` as JSON, without credentials. This loads and sends nothing.

        `as_sent` applies the adjustments that the server has required so far, which a cache key must ignore.
        """
        return self._driver.build_body(self._apply_overrides(request), as_sent)

    async def generate_reply(self, request: Request, on_text: TextCallback | None = None) -> Reply:
        """Send `request` from any loop, streaming to `on_text`. Raises `ModelError` or `ProviderError`."""
        request = self._apply_overrides(request)
        try:
            reply = await run_in_background(self._driver.generate_reply(request, on_text))
            if not self.is_pinned and self._truncation.is_suspect(request, reply):
                await run_in_background(self._truncation.verify_reply(request, reply))
        except ModelError:
            self.is_verified = False
            raise
        self.is_verified = True
        cost, _ = self.pricing.compute_costs(reply, reply.model)
        return reply if cost is None else replace(reply, cost=cost)

    def _apply_overrides(self, request: Request) -> Request:
        return replace(request, **self._overrides) if self._overrides else request

    def __repr__(self) -> str:
        return f"Model({self.name!r}{f', base_url={self._address!r}' if self._address else ''})"

    def __reduce__(self) -> tuple[Any, ...]:
        # An explicit `api_key` is pickled. One from the environment is read again on unpickling.
        import cloudpickle

        settings = self._settings | ({"spec": None} if "backend" in self._settings else {})
        try:
            return _unpickle_model, (self._id, cloudpickle.dumps(settings))
        except (TypeError, pickle.PicklingError) as error:
            hint = (
                f"Pass a function that creates its client: client=lambda: {self._client_name}(...)."
                if "client" in settings
                else "Create its connections and locks on first use, not in its constructor."
            )
            raise InputError(f"{self.name} cannot be sent to another process ({error}). {hint}") from None


class ModelCache:
    """One lab's models. Equal settings share a `Model`, and so its connections and its limiter."""

    def __init__(self) -> None:
        self._models: dict[tuple[Any, ...], Model] = {}

    def resolve_model(self, model: Model | str | None) -> Model:
        """Return `model` itself, or the model for that spec. `None` selects the default model."""
        return model if isinstance(model, Model) else self._get_model({"spec": resolve_spec(model)})

    def restore_model(self, settings: dict[str, Any]) -> Model:
        """Rebuild a model from `dump_settings` output. At the default URL it uses the environment's key."""
        default_model = self._get_model(
            {name: value for name, value in settings.items() if name != "base_url"}
        )
        return (
            default_model if default_model._address == settings.get("base_url") else self._get_model(settings)
        )

    def _get_model(self, settings: dict[str, Any]) -> Model:
        key = (pickle.dumps(settings), _read_environment())
        return self._models.get(key) or self._models.setdefault(key, Model(**settings))


def _read_environment() -> tuple[object, ...]:
    """Return the process id and the environment variables on which a new `Model` depends."""
    return os.getpid(), *map(os.environ.get, (*ENVIRONMENT_VARIABLES, "SSL_CERT_FILE"))


def _unpickle_model(model_id: bytes, settings: bytes) -> Model:
    return _get_model_copy(model_id, settings, _read_environment())


@lru_cache(_UNPICKLED_MODEL_CACHE_SIZE)
def _get_model_copy(model_id: bytes, settings: bytes, environment: tuple[object, ...]) -> Model:
    """Return one copy per original `Model`, so that a Dask worker's batches share its connections."""
    return Model(**pickle.loads(settings))
