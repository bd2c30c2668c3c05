"""Resolve, download and hash a local model's GGUF file."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from reachlab.core.digest import compute_digest
from reachlab.core.errors import ModelError
from reachlab.core.files import rename_on_success
from reachlab.display.progress import create_progress_bar

EMBEDDED = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_REVISION = "31b70e2e869a7173562077fd711b654946d38674"
_CHECKPOINT_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:[:/](.+))?")
_DEFAULT_QUANTIZATIONS = ("Q4_K_M", "Q8_0")


def resolve_model_path(source: str | None) -> Path:
    """Return the GGUF file for `source`: a path, `owner/name[:QUANTIZATION]`, or `None` (embedded)."""
    if not source or source == EMBEDDED:
        return _prepare_embedded_model()
    path = Path(source).expanduser()
    if (
        not path.exists()
        and (hub_match := _HUB_NAME.fullmatch(source))
        and not hub_match[1].endswith(".gguf")
    ):
        path = _fetch_from_hub(hub_match[1], hub_match[2])
    with _wrap_errors(f"read the model {source!r}"), path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ModelError(f"{path} is not a GGUF file. Use local:FILE.gguf or local:OWNER/NAME.")
    return path.absolute()


def hash_model_file(source: str | None) -> str:
    """Return the SHA-256 of the model file. The hash is cached until the file changes."""
    path = resolve_model_path(source).resolve()
    status = path.stat()
    state = [str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    cache_file = _get_cache_directory() / f"{compute_digest(state)}.sha256"
    with _wrap_errors(f"hash {path}"), _create_file_once(cache_file) as temporary_path:
        if temporary_path:
            with path.open("rb") as file:
                temporary_path.write_text(hashlib.file_digest(file, "sha256").hexdigest())
    return cache_file.read_text()


def _get_cache_directory() -> Path:
    return user_cache_path("reachlab") / "models"


def _prepare_embedded_model() -> Path:
    path = _get_cache_directory() / f"SmolLM2-1.7B-Instruct-{_REVISION[:8]}-Q8_0.gguf"
    with (
        _wrap_errors(f"fetch {EMBEDDED} (it needs 5.3 GB of disk)"),
        _create_file_once(path) as temporary_path,
    ):
        if temporary_path:
            from reachlab.models.local.weights_conversion import convert_checkpoint

            checkpoint = [_download_file(EMBEDDED, name, _REVISION) for name in _CHECKPOINT_FILES][-1]
            with create_progress_bar(checkpoint.stat().st_size >> 20, "Preparing the model", "MB") as bar:
                convert_checkpoint(
                    checkpoint.parent, temporary_path, lambda byte_count: bar.update(byte_count >> 20)
                )
    return path


def _fetch_from_hub(repository: str, selector: str | None) -> Path:
    """Query the hub once and cache the path, so that later uses need no network and get the same weights."""
    cache_file = _get_cache_directory() / f"{compute_digest([repository, selector])}.path"
    with _wrap_errors(f"find {repository!r} as a file or on the Hugging Face hub"):
        if cache_file.exists() and not Path(cache_file.read_text("utf-8")).exists():
            cache_file.unlink(missing_ok=True)
        with _create_file_once(cache_file) as temporary_path:
            if temporary_path:
                from huggingface_hub import list_repo_files

                shards = _select_model_files(repository, list_repo_files(repository), selector)
                paths = [_download_file(repository, shard) for shard in shards]
                temporary_path.write_text(str(paths[0]), "utf-8")
    return Path(cache_file.read_text("utf-8"))


def _select_model_files(repository: str, files: list[str], selector: str | None) -> list[str]:
    """Return the files of the one model that `selector` matches: several if the model is sharded."""
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        if file.endswith(".gguf") and "mmproj" not in file:
            models.setdefault(re.sub(r"-\d{5}-of-\d{5}", "", file), []).append(file)
    if not models:
        raise ModelError(f"{repository} contains no GGUF file. Search the hub for its name plus -GGUF.")
    for suffix in [selector] if selector else [*_DEFAULT_QUANTIZATIONS, ""]:
        pattern = re.compile(rf"\b{re.escape(suffix.removesuffix('.gguf'))}\.gguf$", re.IGNORECASE)
        if len(matches := [name for name in models if pattern.search(name)]) == 1:
            return models[matches[0]]
    raise ModelError(f"Select one file with local:{repository}:FILE. Available: {', '.join(models)}.")


def _download_file(repository: str, name: str, revision: str | None = None) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, name, revision=revision))


@contextmanager
def _create_file_once(path: Path) -> Iterator[Path | None]:
    """Yield a temporary path to one process, and rename it to `path`. Yield `None` if `path` exists."""
    if path.exists():
        yield None
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if path.exists():
            yield None
            return
        # The name is fixed, so that a retry overwrites the partial file of a killed process.
        with rename_on_success(Path(f"{path}.part"), path) as temporary_path:
            yield temporary_path


@contextmanager
def _wrap_errors(action: str) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except Exception as error:  # huggingface_hub raises its own errors, HTTP errors and OSError.
        raise ModelError(
            f"Could not {action}: {error}\nTry again, or use local:FILE.gguf or openai:NAME."
        ) from error
