"""Patch the local model runtime inside a notebook's kernel, to record or replay its replies."""

import json
from collections import Counter
from pathlib import Path

from tqdm import tqdm

from reachlab.core.digest import compute_digest
from reachlab.core.errors import ModelError
from reachlab.models.local import runtime, weights


def install_recorder(replay_path, record_path, command):
    """Replay replies from `replay_path`. With `record_path`, request missing ones and record all."""
    lines = Path(replay_path).read_text(encoding="utf-8").splitlines() if Path(replay_path).exists() else []
    recorded = {(entry["key"], entry["nth"]): entry["value"] for entry in map(json.loads, lines)}
    request_counts = Counter()
    real_complete, real_fingerprint, real_tqdm_init = (
        runtime.run_completion,
        weights.hash_model_file,
        tqdm.__init__,
    )

    def replay_or_record(key, occurrence, call_model):
        if (key, occurrence) not in recorded:
            if record_path is None:
                raise ModelError(f"This request to the model was not recorded. Run: {command}")
            recorded[key, occurrence] = call_model()
        if record_path is not None:
            with open(record_path, "a", encoding="utf-8") as file:
                print(
                    json.dumps({"key": key, "nth": occurrence, "value": recorded[key, occurrence]}), file=file
                )
        return recorded[key, occurrence]

    def complete_recorded(setup, payload, on_text, cancelled):
        # A request that is sent twice is recorded twice, because the replies may differ.
        key = compute_digest([setup.source, payload])[:16]
        request_counts[key] += 1
        output = replay_or_record(
            key, request_counts[key], lambda: real_complete(setup, payload, lambda _: None, cancelled)
        )
        on_text(output["text"])
        return output

    runtime.run_completion = complete_recorded
    weights.hash_model_file = lambda source: replay_or_record(
        f"weights:{source or ''}", 1, lambda: real_fingerprint(source)
    )
    tqdm.__init__ = lambda *args, **options: real_tqdm_init(*args, **options | {"disable": True})
