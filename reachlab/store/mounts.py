"""Detect network file systems, which are common for JupyterHub home directories."""

from pathlib import Path

import psutil

_NETWORK_TYPES = (
    "nfs",
    "cifs",
    "smb",
    "afp",
    "afs",
    "ceph",
    "gluster",
    "lustre",
    "gpfs",
    "beegfs",
    "9p",
    "virtiofs",
    "webdav",
)
_LOCAL_FUSE_TYPES = ("fuseblk", "fuse.fuse-overlayfs", "fuse.gocryptfs")


def is_on_network(path: Path) -> bool:
    """Return whether `path` is on a network mount. Most FUSE mounts are: sshfs, rclone, cloud buckets."""
    if str(path).startswith("\\\\"):
        return True
    parent_mounts = [
        mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)
    ]
    # If two mounts share a mount point, the later one is active.
    mount = max(reversed(parent_mounts), key=lambda mount: len(mount.mountpoint), default=None)
    if mount is None:
        return False
    filesystem_type = mount.fstype.lower()
    return "remote" in mount.opts.split(",") or (
        filesystem_type.startswith((*_NETWORK_TYPES, "fuse")) and filesystem_type not in _LOCAL_FUSE_TYPES
    )
