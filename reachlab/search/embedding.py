"""Compute text embeddings with a small local model."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache, lru_cache
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from reachlab.core.errors import ModelError
from reachlab.display.progress import create_progress_bar

Vectors = NDArray[np.float32]

MODEL = "Xenova/all-MiniLM-L6-v2"
DIMENSIONS = 384
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_MAX_TOKENS = 256  # The model's documented truncation length.
_MAX_CHARACTERS = 16 * _MAX_TOKENS
_TOKENS_PER_BATCH = 1024  # Small, so that an interrupt is handled promptly.
_MAX_MEMORY_CACHE_SIZE = 50_000

_memory_cache: dict[str, Vectors] = {}


def embed_texts(texts: Sequence[str]) -> Vectors:
    """Return a unit vector for each text. Vectors are cached in memory and in the user's cache directory."""
    vectors = {text: _memory_cache[text] for text in texts if text in _memory_cache}
    if missing := [text for text in dict.fromkeys(texts) if text not in vectors]:
        vectors |= _read_disk_cache(missing)
        computed = _compute_embeddings([text for text in missing if text not in vectors])
        _write_disk_cache(computed)
        vectors |= computed
        if len(_memory_cache) > _MAX_MEMORY_CACHE_SIZE:
            _memory_cache.clear()
        _memory_cache.update(vectors)
    return np.array([vectors[text] for text in texts], np.float32).reshape(-1, DIMENSIONS)


@lru_cache(20_000)
def embed_query(text: str) -> Vectors:
    """Return the unit vector of a search query. It is never written to disk."""
    return _compute_embeddings([text])[text]


def _compute_embeddings(texts: list[str]) -> dict[str, Vectors]:
    if not texts:
        return {}
    tokenizer, session = _load_model()
    # Batch by token count, so that no computation is spent on padding.
    by_length = defaultdict(list)
    for text in texts:
        ids = tokenizer.encode(text[:_MAX_CHARACTERS].encode(errors="replace").decode()).ids
        by_length[len(ids)].append((text, ids))
    vectors: dict[str, Vectors] = {}
    with create_progress_bar(len(texts), "Indexing the tools", "text", enabled=len(texts) > 1) as bar:
        for length, group in by_length.items():
            batch_size = _TOKENS_PER_BATCH // length
            for start in range(0, len(group), batch_size):
                batch, rows = zip(*group[start : start + batch_size], strict=True)
                ids = np.array(rows, np.int64)
                inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
                means = session.run(None, inputs)[0].mean(axis=1)
                vectors.update(zip(batch, means / np.linalg.norm(means, axis=1, keepdims=True), strict=True))
                bar.update(len(batch))
    return vectors


@contextmanager
def _set_native_variable(name: str, value: str) -> Iterator[None]:
    """Set an environment variable for native code within the block. `os.environ` is not modified."""
    os.putenv(name, value)
    try:
        yield
    finally:
        if name in os.environ:
            os.putenv(name, os.environ[name])
        else:
            os.unsetenv(name)


@cache
def _load_model() -> tuple[Any, Any]:
    # onnxruntime reads this variable once, on import, and then never starts its uploader (its Privacy.md).
    with _set_native_variable("ORT_DISABLE_TELEMETRY", "1"):
        import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer, Truncation

    onnxruntime.disable_telemetry_events()  # In case the host program imported onnxruntime first.
    try:
        tokenizer_path = hf_hub_download(MODEL, "tokenizer.json", revision=_REVISION)
        weights_path = hf_hub_download(MODEL, "onnx/model.onnx", revision=_REVISION)
    except Exception as error:  # huggingface_hub raises its own errors, HTTP errors and OSError.
        raise ModelError(
            f"Tool search needs {MODEL} (90 MB), which could not be downloaded: {error}\n"
            "Retry with network access. The model is downloaded only once."
        ) from error
    tokenizer = Tokenizer.from_file(tokenizer_path)
    tokenizer.padding, tokenizer.truncation = None, Truncation(_MAX_TOKENS)
    options = onnxruntime.SessionOptions()
    # By default onnxruntime spin-waits on every core, which starves a local chat model.
    options.intra_op_num_threads = min(4, (os.cpu_count() or 1) // 2) or 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return tokenizer.compile(), onnxruntime.InferenceSession(weights_path, options, ["CPUExecutionProvider"])


def _open_disk_cache() -> closing[sqlite3.Connection]:
    directory = user_cache_path("reachlab", ensure_exists=True)
    db = sqlite3.connect(directory / f"vectors-{_REVISION[:8]}.sqlite3", timeout=1)
    db.execute("CREATE TABLE IF NOT EXISTS vectors (hash BLOB PRIMARY KEY, vector BLOB NOT NULL)")
    return closing(db)


def _hash_text(text: str) -> bytes:
    return sha256(text.encode(errors="replace")).digest()


def _read_disk_cache(texts: list[str]) -> dict[str, Vectors]:
    vectors = {}
    # The disk cache is optional, so its errors are ignored.
    with suppress(OSError, sqlite3.Error), _open_disk_cache() as db:
        for text in texts:
            if row := db.execute("SELECT vector FROM vectors WHERE hash = ?", [_hash_text(text)]).fetchone():
                vectors[text] = np.frombuffer(row[0], np.float32)
    return vectors


def _write_disk_cache(vectors: dict[str, Vectors]) -> None:
    rows = [(_hash_text(text), vector.tobytes()) for text, vector in vectors.items()]
    with suppress(OSError, sqlite3.Error), _open_disk_cache() as db, db:
        db.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
