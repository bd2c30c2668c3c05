"""Run a tool's process inside bubblewrap, with access only to granted resources."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from reachlab.core.errors import MissingDependencyError
from reachlab.core.tool import Tool
from reachlab.executors.process.child_process import ChildProcess
from reachlab.executors.process.mounts import get_granted_variables, resolve_mounts
from reachlab.executors.process.python_paths import get_library_directories
from reachlab.executors.process.resource_limits import DEFAULT_MEMORY_MB, SINGLE_THREAD_ENVIRONMENT

# Do not mount all of /usr: a container's project is often in /usr/src.
_SYSTEM_PATHS = [
    *(
        f"{root}/{subdirectory}"
        for root in ("", "/usr", "/usr/local")
        for subdirectory in ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share", "include")
    ),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime", "/etc/fonts"),
]
_NETWORK_PATHS = [
    *("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/services", "/etc/protocols"),
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/pki/tls/certs", "/etc/pki/ca-trust"),
]
_ISOLATION_FLAGS = ["--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--hostname", "sandbox"]
_SCRATCH_DIRECTORY = Path("/tmp")


class Sandbox:
    """The bubblewrap configuration of one tool."""

    def __init__(self, tool: Tool) -> None:
        self._tool = tool
        self._directory = tool.directory.resolve()
        self._bubblewrap_path = _find_bubblewrap()

    async def launch_process(
        self, child: ChildProcess, command: list[str], code_paths: Iterable[Path], lab_directory: Path | None
    ) -> None:
        """Start `command` with read access to `code_paths`. `lab_directory` is hidden unless granted."""
        bubblewrap_command = [
            self._bubblewrap_path,
            *_ISOLATION_FLAGS,
            *(["--share-net"] if self._tool.settings.network else []),
            *self._iter_mount_arguments(code_paths, lab_directory),
            *("--chdir", str(self._directory)),
        ]
        # Passed as bubblewrap's environment, not with --setenv, so that no value appears in the process list.
        environment = SINGLE_THREAD_ENVIRONMENT | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), "/usr/local/bin", "/usr/bin", "/bin"]),
            "HOME": str(_SCRATCH_DIRECTORY),
            "LANG": "C.UTF-8",
        }
        await child.spawn_process(
            [*bubblewrap_command, "--", *command],
            self._directory,
            environment | get_granted_variables(self._tool),
        )

    def _iter_mount_arguments(self, code_paths: Iterable[Path], lab_directory: Path | None) -> Iterator[str]:
        visible_paths = self._find_visible_paths(code_paths)
        hidden_paths = self._find_hidden_paths(
            visible_paths, [Path.home().resolve(), *filter(None, [lab_directory])]
        )
        size_bytes = (self._tool.settings.memory_mb or DEFAULT_MEMORY_MB) * 2**20
        tmpfs_arguments = ["--size", str(size_bytes), "--tmpfs"] if _supports_tmpfs_size() else ["--tmpfs"]
        mount_arguments = {
            Path("/proc"): ["--proc"],
            Path("/dev"): ["--dev"],
            Path("/dev/shm"): tmpfs_arguments,
            _SCRATCH_DIRECTORY: tmpfs_arguments,
        }
        hidden_paths -= {Path("/"), *mount_arguments}
        mount_arguments |= {path: ["--tmpfs"] for path in hidden_paths}
        mount_arguments |= {
            path: ["--bind" if is_writable else "--ro-bind", str(path)]
            for path, is_writable in visible_paths.items()
        }
        for path in sorted(mount_arguments):  # A directory sorts before the mounts inside it.
            yield from (*mount_arguments[path], str(path))
        for path in hidden_paths | ({Path("/"), Path("/dev")} - visible_paths.keys()):
            yield from ("--remount-ro", str(path))

    def _find_visible_paths(self, code_paths: Iterable[Path]) -> dict[Path, bool]:
        """Map each path that is visible in the sandbox to whether it is writable."""
        granted_paths = {
            path: mount.is_writable
            for mount in resolve_mounts(self._tool, self._directory)
            for path in (mount.path, mount.path.resolve())
        }
        system_paths = [
            Path(path)
            for path in _SYSTEM_PATHS + _NETWORK_PATHS * self._tool.settings.network
            if os.path.exists(path)
        ]
        visible_paths = (
            dict.fromkeys(
                [*system_paths, *get_library_directories(), *_iter_python_symlinks(), *code_paths], False
            )
            | granted_paths
        )
        # A symlink inside another mount is already visible, and cannot be a mount point.
        return {
            path: is_writable
            for path, is_writable in visible_paths.items()
            if path == path.resolve() or not any(parent in visible_paths for parent in path.parents)
        }

    def _find_hidden_paths(
        self, visible_paths: dict[Path, bool], private_directories: list[Path]
    ) -> set[Path]:
        """Return the paths to cover with an empty read-only tmpfs, because a mount would expose them."""
        hidden_paths = {
            path / directory.relative_to(source)
            for path, source in ((path, path.resolve()) for path in visible_paths)
            for directory in private_directories
            if source in directory.parents and directory.is_dir()
        }
        if not any(self._directory.is_relative_to(path) for path in visible_paths):
            # A write here must fail, instead of being silently discarded with the /tmp tmpfs.
            hidden_paths.add(self._directory)
        return hidden_paths - visible_paths.keys()


def _iter_python_symlinks() -> Iterator[Path]:
    """Yield each path in the symlink chain from `sys.executable` to the real interpreter."""
    path = Path(sys.executable)
    while path.is_symlink():
        path = Path(os.path.normpath(path.parent / path.readlink()))
        yield path


def _find_bubblewrap() -> str:
    if path := shutil.which("bwrap"):
        return path
    raise MissingDependencyError(
        "This tool needs the sandbox, bubblewrap, which runs on Linux. "
        "Install it with: sudo apt-get install bubblewrap"
    )


@cache
def _supports_tmpfs_size() -> bool:
    return (
        b"--size" in subprocess.run([_find_bubblewrap(), "--help"], capture_output=True, check=False).stdout
    )
