"""Read a path or a URL, within a size limit, and decode it."""

import json
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from reachlab.core.errors import InputError, format_unknown_name

MAX_FILE_BYTES = 128 * 2**20
MAX_VALUES = 10_000_000
"""A small value takes about 30 times more memory than its text, so `MAX_FILE_BYTES` alone is not enough."""
DOWNLOAD_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class SourceFile:
    """The content of a local file or a URL."""

    data: bytes
    name: str
    """For messages: the path as it was given, or the URL without its credentials and query."""
    path: Path | None = None

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    def decode_text(self, encoding: str | None = None) -> str:
        """Decode as UTF-8, unless a byte-order mark or `encoding` says otherwise, with LF line endings."""
        try:
            text = self.data.decode(encoding or json.detect_encoding(self.data))
        except UnicodeDecodeError as error:
            line = self.data.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"{self.name}, line {line}: this is not {error.encoding.upper()} text. "
                "Save the file as UTF-8 (in Excel, 'CSV UTF-8')."
            ) from None
        except LookupError:
            raise InputError(f"{self.name}: no encoding is named {encoding!r}.") from None
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if sum(map(text.count, ",[{\n")) > MAX_VALUES:
            raise InputError(f"{self.name} is over the limit of {MAX_VALUES:,} values and lines. Split it.")
        # Strip the code fence of text copied from a chat. Keep its newline to preserve line numbers.
        fence_match = re.fullmatch(r"```\w*(\n.*\n)```\s*", text, re.DOTALL)
        return fence_match[1] if fence_match else text


def fetch_file(source: str | os.PathLike[str]) -> SourceFile:
    """Read a path, or an http or https URL."""
    name = os.fspath(source)
    file = (
        _download_file(name) if name.lower().startswith(("http://", "https://")) else _read_local_file(name)
    )
    if len(file.data) > MAX_FILE_BYTES:
        raise build_size_error(file.name)
    if not file.data.strip():  # Typical of a failed export. Loading it would remove the file's tools.
        raise InputError(f"{file.name} is empty.")
    return file


def build_size_error(name: str) -> InputError:
    return InputError(f"{name} is over the limit of {MAX_FILE_BYTES >> 20} MB. Split it into several files.")


def _read_local_file(name: str) -> SourceFile:
    if "\n" in name or name.lstrip().startswith(("{", "[")):
        raise InputError("This is text, not a path. Save it in a file, or for a spec use lab.load(text=...).")
    path = Path(os.path.expanduser(name)).absolute()
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise build_size_error(name)
        with path.open("rb") as stream:
            return SourceFile(stream.read(MAX_FILE_BYTES + 1), name, path)
    except FileNotFoundError:
        if not path.parent.is_dir():
            raise InputError(f"{name}: there is no directory {str(path.parent)!r}.") from None
        sibling_names = sorted(sibling.name for sibling in path.parent.glob("[!.]*"))
        raise InputError(f"{name}: {format_unknown_name('file', path.name, sibling_names)}") from None
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}.") from None


def _download_file(url: str) -> SourceFile:
    import httpx2

    parts = urlsplit(url)
    name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    # The client's timeout applies to each read, so a slow response also needs an overall deadline.
    deadline = time.monotonic() + DOWNLOAD_TIMEOUT_SECONDS
    data = bytearray()
    try:
        with httpx2.stream(
            "GET", url, follow_redirects=True, timeout=DOWNLOAD_TIMEOUT_SECONDS / 3
        ) as response:
            if not response.is_success:
                raise InputError(f"{name} returned HTTP {response.status_code} {response.reason_phrase}.")
            for chunk in response.iter_bytes():
                data += chunk
                if len(data) > MAX_FILE_BYTES:
                    raise build_size_error(name)
                if time.monotonic() > deadline:
                    raise InputError(
                        f"{name} took over {DOWNLOAD_TIMEOUT_SECONDS} s. Download it, and load the file."
                    )
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise InputError(f"{name} cannot be fetched: {error or type(error).__name__}.") from None
    if data[:200].lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise InputError(f"{name} is a web page. Use the URL of the raw file.")
    return SourceFile(bytes(data), name)
