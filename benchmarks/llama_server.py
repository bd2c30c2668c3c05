"""llama.cpp's HTTP server on a loopback port, with the embedded model's weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xllamacpp

from reachlab.models.local.runtime import count_usable_cores
from reachlab.models.local.weights import resolve_model_path

TEMPLATE_PATH = Path(__file__).with_name("smollm2_tools.jinja")


@contextmanager
def start_server(thread_count: int | None = None) -> Iterator[str]:
    """Yield the server's origin. It has one slot, so consecutive requests reuse their common prefix.

    Pass `thread_count=1` if other processes use the cores: llama.cpp's threads spin-wait for each other.
    """
    params = xllamacpp.CommonParams()
    params.model.path = str(resolve_model_path(None))
    params.model_alias = {"smollm2"}
    params.chat_template = TEMPLATE_PATH.read_text(encoding="utf-8")
    params.hostnames = ["127.0.0.1"]
    params.n_ctx, params.n_parallel = 1024, 1
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = thread_count or count_usable_cores()
    params.warmup = params.ui = params.endpoint_slots = params.cors_credentials = False
    params.cors_origins = ""
    params.verbosity = -1
    server = xllamacpp.Server(params)
    try:
        yield server.listening_address
    finally:
        del server  # The destructor stops the server's threads.
