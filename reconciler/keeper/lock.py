"""The keeper's hold on its lock file, which makes it the home's only keeper."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

from reconciler.keeper.layout import lock_offset


class KeeperLock:
    """The open `Layout.lock`. Each keeper inherits its descriptor from whoever started it."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def take(self) -> bool:
        """Take the lock unless another keeper has it, and return whether this one now does."""
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def release(self) -> None:
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)

    def is_deleted(self) -> bool:
        """Whether the file was deleted. This keeper then serves the pipes that it has, and a new one all others."""
        return os.fstat(self.descriptor).st_nlink == 0

    @contextmanager
    def changing(self, entry: str) -> Iterator[None]:
        """Tell readers that some of a log's output is in neither its pipe nor its file."""
        fcntl.lockf(self.descriptor, fcntl.LOCK_EX, 1, lock_offset(entry))
        try:
            yield
        finally:
            fcntl.lockf(self.descriptor, fcntl.LOCK_UN, 1, lock_offset(entry))
