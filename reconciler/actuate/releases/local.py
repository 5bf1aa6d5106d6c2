"""Copies a directory of the operator's, which other programs may be writing to."""

import hashlib
import os
import threading

from reconciler.actuate.releases import trees
from reconciler.actuate.releases.copier import Copier
from reconciler.actuate.releases.relocation import Relocation
from reconciler.actuate.releases.room import Room
from reconciler.home import Home
from reconciler.model.target import Target
from reconciler.observed.releases import databases, manifests
from reconciler.observed.releases.manifests import Manifest
from reconciler.observed.releases.trees import Changing, content, source_rules


def seal(
    home: Home, target: Target, top: str, into: str, earlier: str | None, stop: threading.Event
) -> tuple[str, Manifest]:
    """Copy `run.directory` so that the copy runs its own files. Gives its digest and its manifest."""
    copier = Copier(stop, Room(into), source_rules(home, target, top), rewrite=Relocation(top, into).rewrite)
    digest = _copy_at_rest(copier, top, into, earlier)
    trees.sync(copier.written)
    return digest, copier.manifest


def freeze(home: Home, target: Target, top: str, into: str, stop: threading.Event) -> str:
    """Copy a recipe's source. Gives what stands for a commit: 40 digits that follow its contents and modes."""
    copier = Copier(stop, Room(into), source_rules(home, target, top))
    digest = _copy_at_rest(copier, top, into, None)
    os.chmod(into, 0o555)
    programs = [relative for relative, item in copier.manifest.items() if item.executable or item.kind == "dir"]
    # Each directory after what it holds, and the top last. Another order would rebuild every unchanged source.
    programs.sort(key=lambda relative: [*map(os.fsencode, relative.split("/")), b"\xff" * 256])
    return hashlib.sha256(os.fsencode("\0".join([digest, *programs, "."]))).hexdigest()[:40]


def _copy_at_rest(copier: Copier, top: str, into: str, earlier: str | None) -> str:
    """Copy, and then look at the source again. If it is as it was read, the copy shows it at one moment."""
    try:
        digest = copier.tree(top, into, earlier)
        # First the databases: a transaction that ends after this look has changed its file by the next.
        changed = databases.being_written(top, copier.manifest)
        changed = changed or manifests.changes(copier.manifest, content(top, copier.rules))
    except FileNotFoundError as error:
        raise Changing(error.filename) from None
    if changed:
        raise Changing(f"{manifests.named(changed)} in {top}")
    return digest
