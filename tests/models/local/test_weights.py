import hashlib
from concurrent.futures import ThreadPoolExecutor

import huggingface_hub
import pytest

from reachlab.core.errors import ModelError
from reachlab.models.local import weights, weights_conversion


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "user_cache_path", lambda name: tmp_path / "cache")
    return tmp_path / "cache" / "models"


@pytest.fixture
def hub_files(tmp_path, monkeypatch):
    """Mock the Hugging Face hub, and return the mutable list of files in its one repository."""
    files = []

    def download_file(repository, name, revision):
        (tmp_path / name).write_bytes(b"GGUF")
        return tmp_path / name

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", lambda repository: files)
    return files


def test_hash_is_cached_until_file_changes(tmp_path, monkeypatch):
    path = tmp_path / "model.gguf"
    for content in (b"GGUF one", b"GGUF another"):
        path.write_bytes(content)
        assert weights.hash_model_file(str(path)) == hashlib.sha256(content).hexdigest()
    monkeypatch.delattr(hashlib, "file_digest")
    assert weights.hash_model_file(str(path)) == hashlib.sha256(content).hexdigest()


def test_missing_or_non_gguf_file_is_rejected(tmp_path):
    with pytest.raises(ModelError, match=r"models/absent\.gguf"):
        weights.resolve_model_path("models/absent.gguf")
    (tmp_path / "page.gguf").write_text("<html>")
    with pytest.raises(ModelError, match="not a GGUF"):
        weights.resolve_model_path(str(tmp_path / "page.gguf"))


def test_embedded_model_is_written_once_and_atomically(hub_files, cache_directory, monkeypatch):
    write_sizes = []

    def convert_checkpoint(checkpoint, target, on_bytes):
        write_sizes.append(target.write_bytes(b"GGUF"))
        if len(write_sizes) == 1:
            raise OSError("No space left on device")

    monkeypatch.setattr(weights_conversion, "convert_checkpoint", convert_checkpoint)
    with pytest.raises(ModelError, match="No space left"):
        weights.resolve_model_path(None)
    assert [path for path in cache_directory.iterdir() if path.suffix != ".lock"] == []
    with ThreadPoolExecutor() as pool:
        assert {path.read_bytes() for path in pool.map(weights.resolve_model_path, [None] * 4)} == {b"GGUF"}
    assert len(write_sizes) == 2


@pytest.mark.parametrize(
    ("source", "expected_file"),
    [
        ("owner/m", "m-Q4_K_M.gguf"),
        ("owner/m:f16", "m-F16.gguf"),
        ("owner/m/m-BF16.gguf", "m-BF16.gguf"),
        ("owner/m:Q8_0", "m-Q8_0-00001-of-00002.gguf"),
    ],
)
def test_hub_name_is_resolved_once(hub_files, source, expected_file):
    hub_files += ["README.md", "mmproj-F16.gguf", "m-F16.gguf", "m-BF16.gguf", "m-Q4_K_M.gguf"]
    hub_files += ["m-Q8_0-00002-of-00002.gguf", "m-Q8_0-00001-of-00002.gguf"]
    assert weights.resolve_model_path(source).name == expected_file
    hub_files.clear()
    assert weights.resolve_model_path(source).name == expected_file


def test_empty_or_ambiguous_repository_is_rejected(hub_files):
    with pytest.raises(ModelError, match="contains no GGUF"):
        weights.resolve_model_path("owner/m")
    hub_files += ["a.gguf", "b.gguf"]
    with pytest.raises(ModelError, match=r"a\.gguf, b\.gguf"):
        weights.resolve_model_path("owner/m")
