"""Optional: publishes this launch's presence to Odin, for an app that Odin vouches for.

    from reconciler.runtime import publisher

    publisher.Publisher(runtime.current()).start()

It runs in a thread of its own and shares only the signing with challenges, so no answer waits for Odin.
"""

import contextlib
import logging
import math
import socket
import threading
import time
import urllib.parse
from collections.abc import Iterator

from reconciler.runtime import udp
from reconciler.runtime.signer import Signer
from reconciler.wire import codec, expected, presence, rudp, topology

HEARTBEAT_SECONDS = 5.0
WARMING_POLL_SECONDS = 0.05
POLL_SECONDS = 0.25
EXCHANGE_SECONDS = 3.0

log = logging.getLogger(__package__)


class Publisher:
    """Sends Odin a signed heartbeat every few seconds, between `start` and `stop`."""

    def __init__(self, signer: Signer, endpoint: str | None = None) -> None:
        """By default Odin is the provider selected for the recipe. An app started by hand publishes nothing."""
        self.trouble: str | None = None
        """Why the latest presence did not arrive."""
        self._signer = signer
        self._address: tuple[str, int] | None = None
        if signer.managed:
            self._address = _parse_endpoint(endpoint or signer.endpoint_of(expected.ODIN_RENDEZVOUS))
        self._stopping = threading.Event()

    def start(self) -> None:
        if self._address:
            threading.Thread(target=self._run, args=(self._address,), name="presence", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def _run(self, address: tuple[str, int]) -> None:
        """Publish until stopped.

        The socket is kept while it works, as nginx holds a session for ten minutes for each new one.
        """
        host, port = address
        heartbeats = self._heartbeats()
        while not self._stopping.is_set():
            with udp.open_socket(host) as peer:
                try:
                    for signed in heartbeats:
                        peer.connect(address)
                        _publish(peer, signed)
                        self.trouble = None
                except (OSError, codec.WireError) as error:
                    if self.trouble is None:
                        log.warning("cannot publish to Odin at %s:%d, and will keep trying: %s", host, port, error)
                    self.trouble = str(error)

    def _heartbeats(self) -> Iterator[presence.Presence]:
        """Yield a heartbeat whenever one is due.

        That is often just after a change of health, when a deploy is waiting for the news, and then ever more slowly.
        """
        last_state, changed_at, sent_at = None, 0.0, -math.inf
        while not self._stopping.is_set():
            now, state = time.monotonic(), self._signer.state
            if state != last_state:
                last_state, changed_at = state, now
            interval = min((now - changed_at) / 4, HEARTBEAT_SECONDS)
            if now - sent_at >= interval:
                yield self._signer.heartbeat()
                sent_at = time.monotonic()
            self._stopping.wait(WARMING_POLL_SECONDS if state == "warming" else POLL_SECONDS)


def _publish(peer: socket.socket, signed: presence.Presence) -> None:
    """Send one presence over a new connection, and return once Odin has acknowledged every piece."""
    link = udp.new_link(rudp.PUBLISHER_ID)
    link.connect()
    link.send(topology.publication(signed))
    deadline, resend_at = time.monotonic() + EXCHANGE_SECONDS, 0.0
    peer.settimeout(rudp.RESEND_SECONDS)
    try:
        while not link.settled:
            codec.require(link.closed is None, f"it disconnected: {codec.brief(link.closed)}")
            now = time.monotonic()
            if now > deadline:
                raise TimeoutError(f"no acknowledgement within {EXCHANGE_SECONDS:g} s")
            overdue = now >= resend_at
            if overdue:
                resend_at = now + rudp.RESEND_SECONDS
            for datagram in link.outgoing(resend=overdue):
                peer.send(datagram)
            with contextlib.suppress(TimeoutError):
                if refusal := link.receive(peer.recv(rudp.LARGEST_DATAGRAM)):
                    raise codec.WireError(f"it answered {codec.brief(codec.loads(refusal, 'its answer'))}")
    finally:
        with contextlib.suppress(OSError):
            peer.send(link.disconnect("publication-complete" if link.settled else "publication-failed"))


def _parse_endpoint(endpoint: str | None) -> tuple[str, int]:
    if endpoint is None:
        raise ValueError(f"no Odin to publish to: depend on {expected.ODIN_RENDEZVOUS}, or pass its endpoint")
    parts = urllib.parse.urlsplit(endpoint)
    if not (parts.scheme == "rudp" and parts.hostname and parts.port):
        raise ValueError(f"Odin's endpoint must be rudp://HOST:PORT, not {endpoint!r}")
    return parts.hostname, parts.port
