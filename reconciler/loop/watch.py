"""Hears of changes in the bindings directory as they happen. The periodic scan covers what it misses."""

import asyncio
import os
from collections.abc import Callable

from asyncinotify import Inotify, Mask

from reconciler.errors import describe

EVENTS = Mask.CLOSE_WRITE | Mask.MOVE | Mask.CREATE | Mask.DELETE | Mask.ATTRIB | Mask.MOVE_SELF | Mask.DELETE_SELF


class Watch:
    def __init__(self, path: str, changed: Callable[[set[str] | None], None]) -> None:
        """`changed` gets the names of the files, or None if anything may have changed."""
        self._path, self._changed = path, changed
        self._inotify: Inotify | None = None
        self._watched: tuple[int, int] | None = None
        self.trouble: str | None = None

    def arm(self) -> None:
        """Watch the directory that is at the path now."""
        try:
            found = os.stat(self._path)
            if self._inotify and self._watched == (found.st_dev, found.st_ino):
                return
            self.close()
            self._inotify = Inotify(sync_timeout=0)
            self._inotify.add_watch(self._path, EVENTS)
        except OSError as error:
            self.close()
            self.trouble = f"the bindings directory is polled, as it cannot be watched ({describe(error)})"
            return
        asyncio.get_running_loop().add_reader(self._inotify.fd, self._read, self._inotify)
        self._watched, self.trouble = (found.st_dev, found.st_ino), None

    def close(self) -> None:
        if self._inotify:
            asyncio.get_running_loop().remove_reader(self._inotify.fd)
            self._inotify.close()
        self._inotify = self._watched = None

    def _read(self, inotify: Inotify) -> None:
        events = list(inotify)
        if all(event.name for event in events):
            self._changed({str(event.name) for event in events})
        else:
            # The queue overflowed, or the directory itself went, and its inode number may be reused.
            self.close()
            self.arm()
            self._changed(None)
