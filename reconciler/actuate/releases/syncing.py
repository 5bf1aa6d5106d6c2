"""Waits until files are on the disk. A release that the record calls sealed must be whole after a power cut."""

import os
import subprocess

from reconciler.linux import disk

MAX_SYNCED_SINGLY = 16
"""For more paths than this, syncing their whole file system is quicker."""


def sync(paths: list[str]) -> None:
    """Sync files and directories, which all lie on one file system."""
    if len(paths) > MAX_SYNCED_SINGLY:
        subprocess.run(["sync", "-f", paths[0]], check=True, capture_output=True)
    else:
        for path in paths:
            disk.sync(path)


def sync_tree(top: str) -> None:
    """Sync a directory and all below it. A symlink is kept with the directory that holds it."""
    paths = []
    for directory, _, names in os.walk(top):
        paths.append(directory)
        paths += [f"{directory}/{name}" for name in names if not os.path.islink(f"{directory}/{name}")]
    sync(paths)
