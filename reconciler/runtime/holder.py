"""Decides whether this process holds the write lease."""

import collections

from reconciler.runtime import launch
from reconciler.wire import activation, codec, container, lease

REMEMBERED = 256


class Holder:
    """A lease counts if it names this launch and a warming presence that this very process signed.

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
        self._last: tuple[bytes | str | None, str | None] = (None, None)

    def signed_warming(self, digest: str, *, asked: bool) -> None:
        (self._answers if asked else self._heartbeats).append(digest)

    def held(self) -> str | None:
        """The digest of the lease, if it is ours right now."""
        found: bytes | str
        try:
            found = launch.read(self._path)
        except FileNotFoundError:
            return None
        except OSError as error:
            found = f"it cannot be read: {error.strerror}"
        seen, digest = self._last
        if found != seen:
            digest = self._adopt(found) if isinstance(found, bytes) else self._decline(found)
            self._last = (found, digest)
        return digest

    def _adopt(self, data: bytes) -> str | None:
        try:
            granted = container.only(data, lease.Lease)
        except codec.WireError as error:
            return self._decline(str(error))
        if granted is None or not granted.names(self._authority):
            return None  # The usual wait: the incumbent has it, or nobody does.
        if granted.digest != self._adopted and granted.warming_presence_sha256 not in (
            *self._answers,
            *self._heartbeats,
        ):
            return self._decline("it went to another process of this launch; a stateful app must be one process")
        self._adopted = granted.digest
        return granted.digest

    def _decline(self, reason: str) -> str | None:
        import logging  # Slow to import, and needed only here.

        logging.getLogger(__package__).warning("not adopting the write lease at %s: %s", self._path, reason)
        return None
