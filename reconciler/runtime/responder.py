"""Optional: answers challenges on a `rudp` route, and hands the app the messages that it asks for."""

import contextlib
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from reconciler.runtime import udp
from reconciler.runtime.signer import Signer
from reconciler.wire import challenge, codec, rudp

MAX_PEERS = 64
IDLE_SECONDS = 30.0
RESENDING_SECONDS = 3.0
"""A peer that has gone quiet is not sent to for longer than it would wait."""

Handler = Callable[[dict[str, Any]], bytes | None]


@dataclass
class _Peer:
    """One connection from a client."""

    link: rudp.Link
    connect_sequence: int
    """The number of the CONNECT that opened it. Another one opens a new connection."""
    heard_at: float = 0.0


class Responder:
    """Serves the launch's UDP port, from `serve_forever` until `stop`."""

    def __init__(self, signer: Signer, handlers: Mapping[str, Handler] | None = None) -> None:
        """Bind the launch's port.

        `handlers` are chosen by a message's `schemaVersion`. One returns its reply or None, or raises `WireError`
        to refuse. It runs in the thread that answers challenges, so it must not block.
        """
        self._signer = signer
        self._handlers = handlers or {}
        self._peers: dict[tuple[Any, int], _Peer] = {}
        self._stopping = threading.Event()
        self._socket = udp.open_socket(signer.host)
        self._socket.settimeout(rudp.RESEND_SECONDS)
        self._socket.bind((signer.host, signer.port))

    def serve_forever(self) -> None:
        resend_at = 0.0
        with self._socket:
            while not self._stopping.is_set():
                with contextlib.suppress(TimeoutError):
                    self._receive(*self._socket.recvfrom(rudp.LARGEST_DATAGRAM))
                if (now := time.monotonic()) >= resend_at:
                    resend_at = now + rudp.RESEND_SECONDS
                    self._resend(now)

    def stop(self) -> None:
        self._stopping.set()

    def _receive(self, datagram: bytes, address: Any) -> None:
        """Hand a datagram to its connection, and send whatever that calls for."""
        try:
            packet = rudp.Packet.decode(datagram)
        except codec.WireError:
            return
        key = address, packet.connection
        peer = self._peers.pop(key, None)  # Put back last, so that the first is the longest silent.
        if packet.kind is rudp.Kind.CONNECT and (peer is None or peer.connect_sequence != packet.sequence):
            peer = _Peer(udp.new_link(packet.connection), packet.sequence)
        if peer is None:
            return
        try:
            message = peer.link.receive(datagram)
        except codec.WireError as error:
            self._send(address, [peer.link.disconnect(str(error))])
            return
        if message is not None and (reply := self._reply(message)):
            peer.link.send(reply)
        self._send(address, peer.link.outgoing())
        if peer.link.closed is None:
            peer.heard_at = time.monotonic()
            self._peers[key] = peer
        if len(self._peers) > MAX_PEERS:
            longest_silent = next(iter(self._peers))
            del self._peers[longest_silent]

    def _reply(self, message: bytes) -> bytes | None:
        """Return the reply of the message's handler. A message that has none must be a challenge."""
        try:
            match codec.loads(message, "the message"):
                case {"schemaVersion": str(kind)} as fields if kind in self._handlers:
                    return self._handlers[kind](fields)
            return self._signer.answer(message)
        except codec.WireError as error:
            return challenge.refusal(str(error))

    def _resend(self, now: float) -> None:
        """Forget idle peers, and send the others again what they have not acknowledged."""
        self._peers = {key: peer for key, peer in self._peers.items() if now - peer.heard_at < IDLE_SECONDS}
        for (address, _), peer in self._peers.items():
            if now - peer.heard_at < RESENDING_SECONDS:
                self._send(address, peer.link.outgoing(resend=True))

    def _send(self, address: Any, datagrams: list[bytes]) -> None:
        with contextlib.suppress(OSError):  # The same as a loss.
            for datagram in datagrams:
                self._socket.sendto(datagram, address)
