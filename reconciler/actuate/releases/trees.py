"""Small operations on whole trees: syncing them, keeping links inside, and working on them in a thread."""

import asyncio
import os
import subprocess
import threading
from collections.abc import Callable
from typing import TypeVar

from reconciler.errors import Refusal
from reconciler.linux import disk
from reconciler.linux.paths import is_within
from reconciler.observed.releases import trees

CHUNK = trees.CHUNK
MAX_DEPTH = trees.MAX_DEPTH
MAX_SYNCED_SINGLY = 16

T = TypeVar("T")


def sync(written: list[str]) -> None:
    """A release that the record calls sealed must be whole after a power cut."""
    if len(written) > MAX_SYNCED_SINGLY:
        subprocess.run(["sync", "-f", written[0]], check=True, capture_output=True)
    else:
        for path in written:
            disk.sync(path)


def contents(top: str) -> list[str]:
    """Its directories and files, without its links."""
    paths = (f"{parent}/{name}" for parent, _, names in os.walk(top) for name in ("", *names))
    return [path for path in paths if not os.path.islink(path)]


def inside(top: str, relative: str) -> str:
    """The real path, which no symlink on the way may have led out of `top`."""
    if _escapes(top, relative):
        raise Refusal(f"{relative} is a symlink, or lies behind one, that leads out of its tree; remove the link")
    return os.path.realpath(f"{top}/{relative}")


def require_contained(top: str) -> None:
    """Every link must stay inside wherever the tree is put, so none may be absolute or climb above it."""
    for parent, directories, names in os.walk(top):
        for path in (f"{parent}/{name}" for name in (*directories, *names)):
            if os.path.islink(path):
                relative, parts = os.path.relpath(path, top), os.readlink(path).split("/")
                for length in range(1, len(parts) + 1):
                    way = os.path.join(os.path.dirname(relative), "/".join(parts[:length]))
                    if not parts[0] or _escapes(top, way):
                        raise Refusal(f"the symlink {relative} leads out of its tree; remove it, or copy the file in")


def _escapes(top: str, relative: str) -> bool:
    return not is_within(os.path.realpath(f"{top}/{relative}"), os.path.realpath(top))


async def in_thread(work: Callable[[threading.Event], T]) -> T:
    """If cancelled, tells the thread to stop and waits until it has."""
    stop = threading.Event()
    future = asyncio.get_running_loop().run_in_executor(None, work, stop)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        stop.set()
        await asyncio.gather(future, return_exceptions=True)
        raise
