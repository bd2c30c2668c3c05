"""The backend for a model that runs in this process."""

import asyncio
import threading
from typing import Any

import orjson

from reachlab.core.errors import InputError, format_unknown_name
from reachlab.models.backend import Reply, Request, TextCallback
from reachlab.models.local import runtime, weights
from reachlab.models.local.constrained_decoder import ConstrainedDecoder
from reachlab.models.threads import run_in_thread


class LocalBackend:
    """Runs the embedded model or any GGUF file. The constructor loads nothing.

    Args:
        source: A GGUF file or a hub name; `None` is the embedded model.
        context: The context size: the maximum number of tokens in a request and its reply.
        threads: By default, one for each core that the process may use.
        seed: Makes replies above temperature 0 repeatable.
    """

    concurrency = 1

    def __init__(
        self,
        source: str | None = None,
        *,
        context: int = 8192,
        threads: int | None = None,
        seed: int | None = None,
        concurrency: int = 1,
        **unknown_options: Any,
    ) -> None:
        for name in unknown_options:
            raise InputError(
                format_unknown_name("option of a local model", name, ["context", "threads", "seed"])
            )
        for name, value in (("context", context), ("threads", 1 if threads is None else threads)):
            if not isinstance(value, int) or value < 1:
                raise InputError(f"{name} must be a positive integer, not {value!r}.")
        del concurrency  # One request uses every core, and a second would evict its cached prompt.
        self._config = runtime.RuntimeConfig(source, context, threads)
        self._seed = seed
        # Unguided, the embedded model calls a tool even for a greeting, and repeats the call indefinitely.
        self._is_guided = source in (None, weights.EMBEDDED)

    async def get_identity(self) -> str:
        return await run_in_thread(lambda: weights.hash_model_file(self._config.source))

    def build_body(self, request: Request, as_sent: bool = False) -> bytes:
        return orjson.dumps(
            ConstrainedDecoder(request, self._seed, is_guided=self._is_guided).build_cache_payload()
        )

    async def generate_reply(self, request: Request, on_text: TextCallback | None = None) -> Reply:
        loop = asyncio.get_running_loop()
        cancelled = threading.Event()

        def run_completion(payload: dict[str, Any], on_chunk: TextCallback) -> runtime.CompletionOutput:
            return runtime.run_completion(self._config, payload, on_chunk, cancelled)

        def emit_text(text: str) -> None:
            if on_text and text and not cancelled.is_set():
                loop.call_soon_threadsafe(on_text, text)

        try:
            return await run_in_thread(
                lambda: ConstrainedDecoder(request, self._seed, is_guided=self._is_guided).decode_reply(
                    run_completion, emit_text
                )
            )
        finally:
            cancelled.set()
