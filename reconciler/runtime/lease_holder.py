"""Decides whether this process holds the write lease."""

import collections
from typing import NamedTuple

from reconciler.runtime import launch
from reconciler.wire import activation, codec, container, lease

REMEMBERED = 256
"""How many warming presences of each kind a lease may name."""


class _Unreadable(NamedTuple):
    """Stands for the content of a file that could not be read."""

    reason: str | None


class LeaseHolder:
    """Watches the lease file. A lease counts if it names this launch and a warming presence that this process signed.

    The file is read for every question, so a lease that is revoked, put back or granted anew takes effect
    at once. It is parsed only when its bytes have changed.
    """

    def __init__(self, path: str, authority: activation.Authority) -> None:
        self._path = path
        self._authority = authority
        # Apart, so that heartbeats cannot push out the answer that a lease names, nor the other way round.
        self._answers: collections.deque[str] = collections.deque(maxlen=REMEMBERED)
        self._heartbeats: collections.deque[str] = collections.deque(maxlen=REMEMBERED)
        self._adopted: str | None = None
        """The digest of the last lease that was ours. It stays ours when its presence is no longer remembered."""
        self._last: tuple[bytes | _Unreadable | None, str | None] = (None, None)
        """What the file last held, and the verdict on it. They are one value, as any thread may replace them."""

    def signed_warming(self, digest: str, *, asked: bool) -> None:
        """Remember a warming presence that this process has signed, either as an answer or as a heartbeat."""
        if asked:
            self._answers.append(digest)
        else:
            self._heartbeats.append(digest)

    def held(self) -> str | None:
        """Return the digest of the lease, if it is ours right now."""
        content: bytes | _Unreadable
        try:
            content = launch.read_file(self._path)
        except FileNotFoundError:
            return None
        except OSError as error:
            content = _Unreadable(error.strerror)
        last_content, digest = self._last
        if content != last_content:
            digest = self._adopt(content)
            self._last = (content, digest)
        return digest

    def _adopt(self, content: bytes | _Unreadable) -> str | None:
        """Take up the lease that the file holds and return its digest, if it is ours."""
        if isinstance(content, _Unreadable):
            self._warn(f"it cannot be read: {content.reason}")
            return None
        try:
            granted = container.only(content, lease.Lease)
        except codec.WireError as error:
            self._warn(str(error))
            return None
        if granted is None or not granted.names(self._authority):
            return None  # The usual wait: the incumbent has it, or nobody does.
        signed_here = granted.warming_presence_sha256 in (*self._answers, *self._heartbeats)
        if not signed_here and granted.digest != self._adopted:
            self._warn("it went to another process of this launch; a stateful app must be one process")
            return None
        self._adopted = granted.digest
        return granted.digest

    def _warn(self, reason: str) -> None:
        import logging  # Slow to import, and needed only here.

        logging.getLogger(__package__).warning("not adopting the write lease at %s: %s", self._path, reason)
