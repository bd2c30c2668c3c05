"""llama.cpp in this process: each model is loaded once, and serves one request at a time."""

import atexit
import os
import secrets
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import orjson

from reachlab.core.errors import ModelError, RequestError
from reachlab.models.local import weights

_CPU_BATCH_SIZE = 32  # Cancellation is checked between batches. On a CPU, larger ones are no faster.
_GPU_BATCH_SIZE = 512
# Memory is allocated for the full context, so the context grows only when a request needs it.
_INITIAL_CONTEXT_SIZE = 4096
# Progress reports make a long prompt cancellable.
_STREAM_OPTIONS = {"stream": True, "stream_options": {"include_usage": True}, "return_progress": True}


@dataclass(frozen=True)
class RuntimeConfig:
    """The key of a loaded model. Requests with equal configurations share one instance."""

    source: str | None
    context: int
    threads: int | None


class CompletionOutput(TypedDict):
    """The generated text, with its finish reason, token counts and duration."""

    text: str
    finish_reason: str
    input_tokens: int
    output_tokens: int
    seconds: float


class _LoadedModel(NamedTuple):
    path: Path
    context_size: int
    server: Any


_loaded_models: dict[RuntimeConfig, _LoadedModel] = {}
_runtime_lock = threading.Lock()
_exiting = threading.Event()


def run_completion(
    config: RuntimeConfig, payload: dict[str, Any], on_text: Callable[[str], None], cancelled: threading.Event
) -> CompletionOutput:
    """Run one chat completion, blocking. This is the only entry point to the runtime."""
    # Download before acquiring `_runtime_lock`, which the exit handler waits for.
    path = (
        _loaded_models[config].path if config in _loaded_models else weights.resolve_model_path(config.source)
    )
    context_size = min(_INITIAL_CONTEXT_SIZE, config.context)
    with _runtime_lock:
        while not cancelled.is_set():
            if config not in _loaded_models or _loaded_models[config].context_size < context_size:
                _loaded_models.pop(config, None)  # Free the old instance before loading the new one.
                _loaded_models[config] = _LoadedModel(
                    path, context_size, _load_model(path, context_size, config.threads)
                )
            context_size = _loaded_models[config].context_size
            stream = _CompletionStream(
                on_text,
                cancelled,
                context_size - payload["max_tokens"] if context_size < config.context else context_size,
            )
            stream.read_completion(_loaded_models[config].server, payload)
            if stream.max_input_tokens < stream.output["input_tokens"] and context_size < config.context:
                required_tokens = stream.output["input_tokens"] + payload["max_tokens"]
                context_size = min(config.context, 1 << required_tokens.bit_length())
            elif stream.error:
                raise _build_request_error(stream.error)
            elif not stream.is_cancelled():
                return stream.output
            else:
                break
    raise CancelledError


@dataclass
class _CompletionStream:
    """Accumulates a completion's chunks, and aborts if the prompt exceeds `max_input_tokens`."""

    on_text: Callable[[str], None]
    cancelled: threading.Event
    max_input_tokens: int
    error: dict[str, Any] | None = None
    output: CompletionOutput = field(
        default_factory=lambda: CompletionOutput(
            text="", finish_reason="", input_tokens=0, output_tokens=0, seconds=0
        )
    )

    def read_completion(self, server: Any, payload: dict[str, Any]) -> None:
        start_time = time.perf_counter()
        try:
            server.handle_chat_completions(orjson.dumps(payload | _STREAM_OPTIONS), self._handle_chunk)
        except RuntimeError as error:
            self.error = {"message": str(error)}
        self.output["seconds"] = time.perf_counter() - start_time

    def is_cancelled(self) -> bool:
        return self.cancelled.is_set() or _exiting.is_set()

    def _handle_chunk(self, encoded: bytes) -> bool:
        chunk, output = orjson.loads(encoded), self.output
        if error := chunk.get("error"):
            self.error, output["input_tokens"] = error, error.get("n_prompt_tokens", 0)
        if progress := chunk.get("prompt_progress"):
            output["input_tokens"] = progress["total"]
        if usage := chunk.get("usage"):
            output["output_tokens"] = usage["completion_tokens"]
        for choice in chunk.get("choices", ()):
            if text := choice["delta"].get("content"):
                output["text"] += text
                self.on_text(text)
            output["finish_reason"] = choice["finish_reason"] or ""
        return self.is_cancelled() or output["input_tokens"] > self.max_input_tokens


@atexit.register
def _unload_models() -> None:
    """Stop the runtime's threads before interpreter shutdown, or the process may crash on exit."""
    _exiting.set()
    with _runtime_lock:
        _loaded_models.clear()


def count_usable_cores() -> int:
    """Count the cores allowed by CPU affinity and cgroup quotas. More threads slow llama.cpp severely."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    root = Path("/sys/fs/cgroup")
    process_cgroup = Path(_read_fields(Path("/proc/self/cgroup"), "/")[-1].partition("::")[2].lstrip("/"))
    limits = [
        _read_fields(root / group / "cpu.max", "max 1") for group in (process_cgroup, *process_cgroup.parents)
    ]
    limits.append(
        _read_fields(root / "cpu/cpu.cfs_quota_us", "-1") + _read_fields(root / "cpu/cpu.cfs_period_us", "1")
    )
    return min([cores, *(ceil(int(quota) / int(period)) for quota, period in limits if quota.isdigit())])


def _read_fields(path: Path, default: str) -> list[str]:
    try:
        return path.read_text().split() or default.split()
    except OSError:
        return default.split()


def _load_model(path: Path, context_size: int, threads: int | None) -> Any:
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.n_ctx = context_size
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads or count_usable_cores()
    has_gpu = any("GPU" in device["type"].name for device in xllamacpp.get_device_info())
    params.n_batch = params.n_ubatch = _GPU_BATCH_SIZE if has_gpu else _CPU_BATCH_SIZE
    params.warmup = False
    params.verbosity = -1
    # The runtime always listens on a loopback port. An unrecorded random key blocks access.
    params.api_keys = [secrets.token_urlsafe(32)]
    params.ui = params.endpoint_slots = params.cors_credentials = False
    params.cors_origins = ""
    params.n_threads_http = 1
    params.cache_ram_mib = 0  # Only the last prompt is kept, and that is in the context.
    try:
        return xllamacpp.Server(params)
    except RuntimeError as error:
        raise ModelError(
            f"{path} could not be loaded. The file may be corrupt, too new for the installed xllamacpp, "
            f"or too large for the available memory with a context of {context_size:,} tokens."
        ) from error


def _build_request_error(error: dict[str, Any]) -> RequestError:
    if error.get("type") == "exceed_context_size_error":
        return RequestError(
            f"The request has {error['n_prompt_tokens']:,} tokens, and the local model's context holds "
            f"{error['n_ctx']:,}. Nothing was truncated. Send fewer tools, or use a model with a longer "
            "context: rl.Model('local:FILE.gguf', context=32768)."
        )
    return RequestError(f"The local model could not serve the request: {error.get('message')}")
