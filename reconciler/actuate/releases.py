"""Seals a target's files into an immutable release, and removes releases."""

import asyncio
import os
import stat
import threading
import weakref
from collections.abc import Callable
from typing import TypeVar

from reconciler.actuate import disk, trees
from reconciler.actuate.users import Users
from reconciler.home import Home
from reconciler.model import actions
from reconciler.model.target import Target

T = TypeVar("T")
MOST_COPIES = 4


class Releases:
    def __init__(self, home: Home, users: Users) -> None:
        self._home, self._users = home, users
        self._copies = asyncio.Semaphore(MOST_COPIES)
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def seal(self, action: actions.Seal) -> str:
        """Gives the digest of what was sealed. Nothing uses the directory until that is recorded."""
        target = action.target
        self._users.app(target)
        path = self._home.release(target.name, target.workload, action.id)
        disk.directory(os.path.dirname(path))
        async with self._lock(path), self._copies:
            return "sha256-" + await in_thread(lambda stop: self._copy(target, path, stop))

    async def prune(self, name: str, action: actions.Prune) -> None:
        path = self._home.release(name, action.workload, action.release)
        async with self._lock(path):
            await asyncio.to_thread(disk.remove, path)

    def _lock(self, path: str) -> asyncio.Lock:
        """An abandoned seal has to have stopped writing before its release is pruned."""
        return self._locks.setdefault(path, asyncio.Lock())

    def _copy(self, target: Target, path: str, stop: threading.Event) -> str:
        disk.remove(path)
        if target.directory is None:
            disk.directory(path, 0o555)
            return target.digest.removeprefix("sha256-")
        copier = source_copier(self._home, target, target.directory, stop)
        digest = copier.tree(target.directory, path)
        copier.sync()
        return digest


def source_copier(home: Home, target: Target, top: str, stop: threading.Event) -> trees.Copier:
    """Leaves out what is not the app's: history, the home, and other targets' bindings."""
    bindings = os.path.dirname(target.file)
    foreign = {os.path.relpath(os.path.realpath(each), os.path.realpath(top)) for each in (home.path, bindings)}
    among_bindings = os.path.realpath(bindings) == os.path.realpath(top)

    def skips(relative: str, entry: os.DirEntry[str]) -> bool:
        if (
            entry.name == ".git"
            or relative in foreign
            or (among_bindings and relative == entry.name and relative.endswith(".toml"))
        ):
            return True
        return not (entry.is_symlink() or entry.is_dir() or entry.is_file())

    def link(relative: str, text: str) -> str:
        # A link that leaves the tree would lead somewhere else from the copy.
        leaves = os.path.normpath(os.path.join(os.path.dirname(relative), text)).split("/")[0] == ".."
        return (
            os.path.normpath(os.path.join(os.path.realpath(top), os.path.dirname(relative), text)) if leaves else text
        )

    return trees.Copier(stop, skips, lambda _, mode: bool(mode & stat.S_IXUSR), link)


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
