"""Keeps the symlinks in a recipe's source and in its build's output from leading to the host's own files."""

import os

from reconciler.errors import Refusal
from reconciler.linux.paths import is_within


def real_path_in(top: str, relative: str) -> str:
    """Return the real path of something in a tree. Refuse it if symlinks on the way lead out of `top`."""
    if _leads_out(top, relative):
        raise Refusal(f"{relative} is a symlink, or lies behind one, that leads out of its tree; remove the link")
    return os.path.realpath(f"{top}/{relative}")


def require_contained(top: str) -> None:
    """Refuse a tree with a link that is absolute or climbs above `top`. It must hold wherever the tree is put."""
    for parent, directories, names in os.walk(top):
        for name in (*directories, *names):
            path = f"{parent}/{name}"
            if os.path.islink(path):
                _require_link_contained(top, os.path.relpath(path, top), os.readlink(path))


def _require_link_contained(top: str, link: str, text: str) -> None:
    """Follow a link's text name by name, as one that climbs out and comes back in depends on where the tree lies."""
    refusal = Refusal(f"the symlink {link} leads out of its tree; remove it, or copy the file in")
    if text.startswith("/"):
        raise refusal
    reached = os.path.dirname(link)
    for name in text.split("/"):
        reached = os.path.join(reached, name)
        if _leads_out(top, reached):
            raise refusal


def _leads_out(top: str, relative: str) -> bool:
    return not is_within(os.path.realpath(f"{top}/{relative}"), os.path.realpath(top))
