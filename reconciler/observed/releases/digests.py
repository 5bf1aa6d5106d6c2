"""The SHA-256 of a file, and Idunn's artifact digest of a tree. Both are bare hex digits."""

import hashlib
import os
from collections.abc import Iterable, Mapping

from reconciler.observed.releases.regular_files import RegularFile
from reconciler.observed.releases.trees import TreeEntry


def of_file(path: str) -> str:
    digest = hashlib.sha256()
    with RegularFile(path) as file:
        for chunk in file.chunks():
            digest.update(chunk)
    return digest.hexdigest()


def of_tree(entries: Iterable[TreeEntry], substitutes: Mapping[str, bytes] | None = None) -> str:
    """Return the digest of a walk. `substitutes` stand in for the bytes of the files that they name."""
    digest = hashlib.sha256()
    for entry in entries:
        if entry.kind != "file":
            digest.update(heading(entry))
        elif substitutes and entry.relative in substitutes:
            data = substitutes[entry.relative]
            digest.update(heading(entry, len(data)) + data)
        else:
            with RegularFile(entry.path) as file:
                digest.update(heading(entry, file.stat.st_size))
                for chunk in file.chunks():
                    digest.update(chunk)
    return digest.hexdigest()


def heading(entry: TreeEntry, size: int = 0) -> bytes:
    """Return what a tree's digest is fed for one entry. A file's bytes follow it."""
    text = os.fsencode(f"{entry.kind}\0{entry.relative}\0{entry.link_text}")
    if entry.kind == "file":
        return text + size.to_bytes(8, "little")
    return text
