"""Optional: publishes this launch's presence to Odin, for an app that Odin vouches for.

    from reconciler.runtime import publisher

    publisher.Publisher(runtime.current()).start()

It runs in a thread of its own and shares only the signing with challenges, so no answer waits for Odin.
"""

import contextlib
import logging
import math
import secrets
import socket
import threading
import time
import urllib.parse
from collections.abc import Iterator

from reconciler.runtime.signer import Signer
from reconciler.wire import codec, expected, presence, rudp, topology

HEARTBEAT_SECONDS = 5.0
SOONEST_SECONDS = 0.05
EXCHANGE_SECONDS = 3.0

log = logging.getLogger(__package__)


class Publisher:
    def __init__(self, signer: Signer, endpoint: str | None = None) -> None:
        """By default Odin is the provider selected for the recipe. An app started by hand publishes nothing."""
        self.trouble: str | None = None
        """Why the latest presence did not arrive."""
        self._signer = signer
        self._address = _address(endpoint or signer.endpoint_of(expected.ODIN_RENDEZVOUS)) if signer.managed else None
        self._stopping = threading.Event()

    def start(self) -> None:
        if self._address:
            threading.Thread(target=self._run, args=(self._address,), name="presence", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self, address: tuple[str, int]) -> None:
        """The socket is kept while it works, as nginx holds a session for ten minutes for each new one."""
        beats = self._beats()
        while not self._stopping.is_set():
            with socket.socket(socket.AF_INET6 if ":" in address[0] else socket.AF_INET, socket.SOCK_DGRAM) as peer:
                try:
                    for signed in beats:
                        peer.connect(address)
                        _publish(peer, signed)
                        self.trouble = None
                except (OSError, codec.WireError) as error:
                    if self.trouble is None:
                        log.warning("cannot publish to Odin at %s:%d, and will keep trying: %s", *address, error)
                    self.trouble = str(error)

    def _beats(self) -> Iterator[presence.Presence]:
        """Often just after a change of health, when a deploy is waiting for the news, and then ever more slowly."""
        told, changed, sent = None, 0.0, -math.inf
        while not self._stopping.is_set():
            now = time.monotonic()
            if (state := self._signer.state) != told:
                told, changed = state, now
            if now - sent >= min((now - changed) / 4, HEARTBEAT_SECONDS):
                yield self._signer.heartbeat()
                sent = time.monotonic()
            self._stopping.wait(SOONEST_SECONDS if state == "warming" else 5 * SOONEST_SECONDS)


def _publish(peer: socket.socket, signed: presence.Presence) -> None:
    """Returns once Odin has acknowledged every piece."""
    link = rudp.Link(rudp.PUBLISHER_ID, secrets.randbits(30) + 1)
    link.connect()
    link.send(topology.publication(signed))
    deadline, resend_at = time.monotonic() + EXCHANGE_SECONDS, 0.0
    peer.settimeout(rudp.RESEND_SECONDS)
    try:
        while not link.settled:
            codec.require(link.closed is None, f"it disconnected: {codec.brief(link.closed)}")
            if (now := time.monotonic()) > deadline:
                raise TimeoutError(f"no acknowledgement within {EXCHANGE_SECONDS:g} s")
            if overdue := now >= resend_at:
                resend_at = now + rudp.RESEND_SECONDS
            for datagram in link.outgoing(resend=overdue):
                peer.send(datagram)
            with contextlib.suppress(TimeoutError):
                if refusal := link.receive(peer.recv(rudp.LARGEST_DATAGRAM)):
                    raise codec.WireError(f"it answered {codec.brief(codec.loads(refusal, 'its answer'))}")
    finally:
        with contextlib.suppress(OSError):
            peer.send(link.disconnect("publication-complete" if link.settled else "publication-failed"))


def _address(endpoint: str | None) -> tuple[str, int]:
    if endpoint is None:
        raise ValueError(f"no Odin to publish to: depend on {expected.ODIN_RENDEZVOUS}, or pass its endpoint")
    parts = urllib.parse.urlsplit(endpoint)
    if not (parts.scheme == "rudp" and parts.hostname and parts.port):
        raise ValueError(f"Odin's endpoint must be rudp://HOST:PORT, not {endpoint!r}")
    return parts.hostname, parts.port
