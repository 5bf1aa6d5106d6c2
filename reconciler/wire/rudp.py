"""CultNet's reliable UDP, for one short exchange. It does no I/O and reads no clock.

One end sends CONNECT, and the other ACCEPT. A message then goes as DATA packets, in pieces if it is long. Each of
these has a sequence number, and is sent again until a packet from the other end acknowledges it. Every packet
names the highest number received (`ack`), and has a bit for each of the 32 before that (`mask`).
"""

import enum
import struct
from dataclasses import dataclass, replace
from typing import NamedTuple

from reconciler.wire import challenge, codec

MAGIC = b"CNR0"
VERSION = 0
HEADER = struct.Struct(">4sBBBBIIIIHHHIBx")
RELIABLE, ORDERED, FRAGMENT = 0x01, 0x02, 0x08
PIECE_BYTES = 1200
MAX_IN_FLIGHT = 32
RESEND_SECONDS = 0.05
LARGEST_DATAGRAM = 65536
MAX_PACKETS = 2048
MASK_BITS = 32
MESSAGE_CHANNEL = "schema"
PUBLISHER_ID = 0x0D1D0002
"""The connection id with which an app publishes to Odin."""


class Kind(enum.IntEnum):
    CONNECT = 1
    ACCEPT = 2
    DATA = 3
    ACK = 4
    PING = 5
    PONG = 6
    DISCONNECT = 7


class Fragment(NamedTuple):
    """Which piece of a long message a packet carries. A message in one packet has zeros."""

    message_id: int = 0
    number: int = 0
    pieces: int = 0


class _Header(NamedTuple):
    """The fields of `HEADER`. The channel's name follows it, and then the payload."""

    magic: bytes
    version: int
    kind: int
    flags: int
    payload_start: int
    connection: int
    sequence: int
    ack: int
    mask: int
    message_id: int
    piece_number: int
    pieces: int
    payload_bytes: int
    channel_bytes: int


WHOLE = Fragment()


@dataclass(frozen=True)
class Packet:
    """What one datagram holds."""

    kind: Kind
    connection: int
    flags: int = 0
    sequence: int = 0
    ack: int = 0
    mask: int = 0
    fragment: Fragment = WHOLE
    channel: str = "control"
    payload: bytes = b""

    def encode(self) -> bytes:
        channel = self.channel.encode()
        message_id, piece_number, pieces = self.fragment
        header = _Header(
            magic=MAGIC,
            version=VERSION,
            kind=self.kind,
            flags=self.flags,
            payload_start=HEADER.size + len(channel),
            connection=self.connection,
            sequence=self.sequence,
            ack=self.ack,
            mask=self.mask,
            message_id=message_id,
            piece_number=piece_number,
            pieces=pieces,
            payload_bytes=len(self.payload),
            channel_bytes=len(channel),
        )
        return HEADER.pack(*header) + channel + self.payload

    @classmethod
    def decode(cls, datagram: bytes) -> "Packet":
        codec.require(len(datagram) >= HEADER.size, "the datagram is shorter than a header")
        header = _Header(*HEADER.unpack_from(datagram))
        start = header.payload_start
        codec.require(
            header.magic == MAGIC and header.version == VERSION and 1 <= header.kind <= len(Kind),
            "the datagram is not RUDP",
        )
        codec.require(
            start == HEADER.size + header.channel_bytes and len(datagram) == start + header.payload_bytes,
            "the datagram's lengths disagree",
        )
        codec.require(header.piece_number < max(header.pieces, 1), "the datagram's fragment index is past its count")
        return cls(
            kind=Kind(header.kind),
            connection=header.connection,
            flags=header.flags,
            sequence=header.sequence,
            ack=header.ack,
            mask=header.mask,
            fragment=Fragment(header.message_id, header.piece_number, header.pieces),
            channel=datagram[HEADER.size : start].decode(errors="replace"),
            payload=datagram[start:],
        )

    def acknowledges(self, sequence: int) -> bool:
        """Whether its sender says that it has received the packet with this number."""
        behind = self.ack - sequence
        if behind == 0:
            return True
        return 0 < behind <= MASK_BITS and bool(self.mask & (1 << (behind - 1)))


class Link:
    """One end of one connection. Feed it datagrams, send what `outgoing` gives, and resend every 50 ms."""

    def __init__(self, connection: int, first_sequence: int) -> None:
        self.connection = connection
        self.established = False
        self.closed: str | None = None
        """The peer's reason, once it has disconnected."""
        self._first_sequence = first_sequence
        self._next_sequence = first_sequence
        self._unacknowledged: dict[int, Packet] = {}
        self._sent: set[int] = set()
        self._received: set[int] = set()
        self._replies: list[bytes] = []
        """Acknowledgements and pongs, which are sent only once."""
        self._unfinished: dict[tuple[int, int], dict[int, bytes]] = {}
        """The pieces that have come of each long message, by its id and its number of pieces."""
        self._piece_bytes_received = 0
        self._pieces_received = 0

    @property
    def settled(self) -> bool:
        """Whether everything sent has been acknowledged."""
        return not self._unacknowledged

    def connect(self) -> None:
        """Queue the packet that opens the connection from this end."""
        self._queue(Packet(Kind.CONNECT, self.connection))

    def send(self, message: bytes) -> None:
        """Queue a message, in as many pieces as it takes."""
        pieces = [message[start : start + PIECE_BYTES] for start in range(0, len(message), PIECE_BYTES)]
        message_id = self._next_sequence % 0xFFFF + 1
        for number, piece in enumerate(pieces):
            packet = Packet(Kind.DATA, self.connection, channel=MESSAGE_CHANNEL, payload=piece)
            if len(pieces) > 1:
                packet = replace(packet, flags=FRAGMENT, fragment=Fragment(message_id, number, len(pieces)))
            self._queue(packet)

    def disconnect(self, reason: str) -> bytes:
        """Return the datagram that ends the connection."""
        return self._with_acks(Packet(Kind.DISCONNECT, self.connection, payload=reason.encode())).encode()

    def outgoing(self, *, resend: bool = False) -> list[bytes]:
        """Take the datagrams that are to be sent now. With `resend`, that includes those not yet acknowledged."""
        window_size = MAX_IN_FLIGHT if self.established else 1
        window = list(self._unacknowledged.values())[:window_size]
        due = [packet for packet in window if resend or packet.sequence not in self._sent]
        self._sent.update(packet.sequence for packet in due)
        replies, self._replies = self._replies, []
        return replies + [self._with_acks(packet).encode() for packet in due]

    def receive(self, datagram: bytes) -> bytes | None:
        """Take in a datagram, and return the message that it completes, if any.

        What is malformed, or not for this link, is dropped.
        """
        try:
            packet = Packet.decode(datagram)
        except codec.WireError:
            return None
        if packet.connection != self.connection:
            return None
        if not self.established:
            self._advance_handshake(packet)
        if not (self.established or _needs_no_handshake(packet)):
            return None  # Data that comes early is left to be sent again.
        self._unacknowledged = {
            sequence: sent for sequence, sent in self._unacknowledged.items() if not packet.acknowledges(sequence)
        }
        if packet.kind is Kind.PING:
            self._replies.append(self._with_acks(Packet(Kind.PONG, self.connection, payload=packet.payload)).encode())
        elif packet.kind is Kind.DISCONNECT:
            self.closed = packet.payload.decode(errors="replace")
        if packet.flags & RELIABLE:
            is_repeat = packet.sequence in self._received
            self._acknowledge(packet.sequence)
            if is_repeat:
                return None
        if packet.kind is Kind.DATA and packet.channel == MESSAGE_CHANNEL:
            return self._assemble(packet)
        return None

    def _advance_handshake(self, packet: Packet) -> None:
        """Establish the connection if this is the peer's CONNECT, or its ACCEPT of ours."""
        has_queued_nothing = self._next_sequence == self._first_sequence
        if packet.kind is Kind.CONNECT and has_queued_nothing:
            self._queue(Packet(Kind.ACCEPT, self.connection))
            self.established = True
        elif packet.kind is Kind.ACCEPT and packet.acknowledges(self._first_sequence):
            self.established = True

    def _acknowledge(self, sequence: int) -> None:
        """Note a packet as received, and queue its ACK. One that the mask does not reach back to is named alone."""
        self._received.add(sequence)
        codec.require(len(self._received) <= MAX_PACKETS, f"the peer sent more than {MAX_PACKETS} packets")
        alone = Packet(Kind.ACK, self.connection, ack=sequence)
        together = self._with_acks(alone)
        reply = together if together.acknowledges(sequence) else alone
        self._replies.append(reply.encode())

    def _assemble(self, packet: Packet) -> bytes | None:
        """Keep a packet's piece of a message, and return the message once it is whole."""
        message_id, number, count = packet.fragment
        if count == 0:
            return packet.payload
        self._piece_bytes_received += len(packet.payload)
        self._pieces_received += 1
        codec.require(self._piece_bytes_received <= challenge.MAX_BODY, "the message is larger than 1 MiB")
        codec.require(self._pieces_received <= MAX_PACKETS, f"the peer sent more than {MAX_PACKETS} packets")
        pieces = self._unfinished.setdefault((message_id, count), {})
        pieces[number] = packet.payload
        if len(pieces) < count:
            return None
        del self._unfinished[message_id, count]
        return b"".join(piece for _, piece in sorted(pieces.items()))

    def _queue(self, packet: Packet) -> None:
        """Number a packet, and keep it until it is acknowledged."""
        sequence = self._next_sequence
        self._unacknowledged[sequence] = replace(packet, flags=packet.flags | RELIABLE | ORDERED, sequence=sequence)
        self._next_sequence += 1

    def _with_acks(self, packet: Packet) -> Packet:
        """Return the packet, saying what this end has received by now."""
        ack = max(self._received, default=0)
        mask = sum(1 << bit for bit in range(MASK_BITS) if ack - bit - 1 in self._received)
        return replace(packet, ack=ack, mask=mask)


def _needs_no_handshake(packet: Packet) -> bool:
    """Whether a packet counts on a connection that is not established: a DISCONNECT, or unnumbered data."""
    return packet.kind is Kind.DISCONNECT or (packet.kind is Kind.DATA and packet.sequence == 0)
