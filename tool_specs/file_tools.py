"""The Python tools of files.yaml. The gateway passes them resolved paths inside the workspace."""

from io import BytesIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from reachlab import ToolError

WORKSPACE = (Path(__file__).parent / "workspace").resolve()


def list_files() -> dict[str, int]:
    """The size of each file that is not hidden."""
    return {
        _get_relative_name(path): path.stat().st_size
        for path in sorted(WORKSPACE.rglob("[!.]*"))
        if path.is_file()
    }


def compress_files(files: list[str], archive: str) -> dict[str, object]:
    """Pack the files into a new archive."""
    paths, archive_path = list(dict.fromkeys(map(Path, files))), Path(archive)
    if missing_names := [_get_relative_name(path) for path in paths if not path.is_file()]:
        raise ToolError(f"These are not files in the workspace: {', '.join(missing_names)}.")
    # Build the archive in memory, so that a timeout leaves no partial file.
    with ZipFile(buffer := BytesIO(), "w", ZIP_DEFLATED, strict_timestamps=False) as zip_file:
        for path in paths:
            zip_file.write(path, _get_relative_name(path))
    try:
        with archive_path.open("xb") as file:
            size_bytes = file.write(buffer.getvalue())
    except FileExistsError:
        raise ToolError(f"{_get_relative_name(archive_path)} exists already. Choose another name.") from None
    return {"archive": _get_relative_name(archive_path), "files": len(paths), "bytes": size_bytes}


def _get_relative_name(path: Path) -> str:
    return path.relative_to(WORKSPACE).as_posix()
