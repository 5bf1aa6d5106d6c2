"""CultNet's reliable UDP, for one short exchange. It does no I/O and reads no clock."""

import enum
import struct
from dataclasses import dataclass, replace

from reconciler.wire import challenge, codec

MAGIC = b"CNR0"
HEADER = struct.Struct(">4sBBBBIIIIHHHIBx")
RELIABLE, ORDERED, FRAGMENT = 0x01, 0x02, 0x08
PIECE_BYTES = 1200
IN_FLIGHT = 32
RESEND_SECONDS = 0.05
LARGEST_DATAGRAM = 65536
MAX_PACKETS = 2048
PUBLISHER_ID = 0x0D1D0002


class Kind(enum.IntEnum):
    CONNECT = 1
    ACCEPT = 2
    DATA = 3
    ACK = 4
    PING = 5
    PONG = 6
    DISCONNECT = 7


@dataclass(frozen=True)
class Packet:
    kind: Kind
    connection: int
    flags: int = 0
    sequence: int = 0
    ack: int = 0
    mask: int = 0
    fragment: tuple[int, int, int] = (0, 0, 0)
    """Its id, this piece's index, and the count."""
    channel: str = "control"
    payload: bytes = b""

    def encode(self) -> bytes:
        name = self.channel.encode()
        numbers = self.connection, self.sequence, self.ack, self.mask, *self.fragment, len(self.payload), len(name)
        return HEADER.pack(MAGIC, 0, self.kind, self.flags, HEADER.size + len(name), *numbers) + name + self.payload

    @classmethod
    def decode(cls, datagram: bytes) -> "Packet":
        codec.require(len(datagram) >= HEADER.size, "the datagram is shorter than a header")
        magic, version, kind, flags, start, connection, sequence, ack, mask, *rest = HEADER.unpack_from(datagram)
        piece, index, count, size, name = rest
        codec.require((magic, version) == (MAGIC, 0) and 1 <= kind <= len(Kind), "the datagram is not RUDP")
        codec.require(start == HEADER.size + name and len(datagram) == start + size, "the datagram's lengths disagree")
        codec.require(index < max(count, 1), "the datagram's fragment index is past its count")
        channel = datagram[HEADER.size : start].decode(errors="replace")
        return cls(Kind(kind), connection, flags, sequence, ack, mask, (piece, index, count), channel, datagram[start:])

    def acknowledges(self, sequence: int) -> bool:
        behind = self.ack - sequence
        return behind == 0 or (0 < behind <= 32 and bool(self.mask >> (behind - 1) & 1))


class Link:
    """One end of one connection. Feed it datagrams, send what `outgoing` gives, and resend every 50 ms."""

    def __init__(self, connection: int, first_sequence: int) -> None:
        self.connection = connection
        self.established = False
        self.closed: str | None = None
        """The peer's reason, once it has disconnected."""
        self._first = self._next = first_sequence
        self._unacknowledged: dict[int, Packet] = {}
        self._sent: set[int] = set()
        self._received: set[int] = set()
        self._replies: list[bytes] = []
        self._pieces: dict[tuple[int, int], dict[int, bytes]] = {}
        self._volume = self._fragments = 0

    @property
    def settled(self) -> bool:
        """Whether everything sent has been acknowledged."""
        return not self._unacknowledged

    def connect(self) -> None:
        self._queue(Packet(Kind.CONNECT, self.connection))

    def send(self, message: bytes) -> None:
        pieces = [message[start : start + PIECE_BYTES] for start in range(0, len(message), PIECE_BYTES)]
        group = self._next % 0xFFFF + 1
        for index, piece in enumerate(pieces):
            flags, fragment = (FRAGMENT, (group, index, len(pieces))) if pieces[1:] else (0, (0, 0, 0))
            self._queue(Packet(Kind.DATA, self.connection, flags, fragment=fragment, channel="schema", payload=piece))

    def disconnect(self, reason: str) -> bytes:
        return self._stamp(Packet(Kind.DISCONNECT, self.connection, payload=reason.encode())).encode()

    def outgoing(self, *, resend: bool = False) -> list[bytes]:
        window = list(self._unacknowledged.values())[: IN_FLIGHT if self.established else 1]
        due = [packet for packet in window if resend or packet.sequence not in self._sent]
        self._sent.update(packet.sequence for packet in due)
        replies, self._replies = self._replies, []
        return [*replies, *(self._stamp(packet).encode() for packet in due)]

    def receive(self, datagram: bytes) -> bytes | None:
        """The message that this datagram completes, if any. What is malformed or not for this link is dropped."""
        try:
            packet = Packet.decode(datagram)
        except codec.WireError:
            return None
        if packet.connection != self.connection or not self._opens(packet):
            return None
        self._unacknowledged = {key: sent for key, sent in self._unacknowledged.items() if not packet.acknowledges(key)}
        if packet.kind is Kind.PING:
            self._replies.append(self._stamp(Packet(Kind.PONG, self.connection, payload=packet.payload)).encode())
        elif packet.kind is Kind.DISCONNECT:
            self.closed = packet.payload.decode(errors="replace")
        if packet.flags & RELIABLE and not self._acknowledge(packet.sequence):
            return None
        return self._assemble(packet) if packet.kind is Kind.DATA and packet.channel == "schema" else None

    def _opens(self, packet: Packet) -> bool:
        """Whether the packet counts. Data that comes before the handshake is left to be sent again."""
        if not self.established and packet.kind is Kind.CONNECT and self._next == self._first:
            self._queue(Packet(Kind.ACCEPT, self.connection))
            self.established = True
        self.established |= packet.kind is Kind.ACCEPT and packet.acknowledges(self._first)
        return self.established or packet.kind is Kind.DISCONNECT or (packet.kind is Kind.DATA and not packet.sequence)

    def _acknowledge(self, sequence: int) -> bool:
        """Whether the packet is new. One that lies further back than the mask reaches is named alone."""
        new = sequence not in self._received
        self._received.add(sequence)
        codec.require(len(self._received) <= MAX_PACKETS, f"the peer sent more than {MAX_PACKETS} packets")
        alone = Packet(Kind.ACK, self.connection, ack=sequence)
        together = self._stamp(alone)
        self._replies.append((together if together.acknowledges(sequence) else alone).encode())
        return new

    def _assemble(self, packet: Packet) -> bytes | None:
        group, index, count = packet.fragment
        if not count:
            return packet.payload
        self._volume += len(packet.payload)
        self._fragments += 1
        codec.require(self._volume <= challenge.MAX_BODY, "the message is larger than 1 MiB")
        codec.require(self._fragments <= MAX_PACKETS, f"the peer sent more than {MAX_PACKETS} packets")
        pieces = self._pieces.setdefault((group, count), {})
        pieces[index] = packet.payload
        if len(pieces) < count:
            return None
        return b"".join(piece for _, piece in sorted(self._pieces.pop((group, count)).items()))

    def _queue(self, packet: Packet) -> None:
        self._unacknowledged[self._next] = replace(packet, flags=packet.flags | RELIABLE | ORDERED, sequence=self._next)
        self._next += 1

    def _stamp(self, packet: Packet) -> Packet:
        ack = max(self._received, default=0)
        mask = sum(1 << bit for bit in range(32) if ack - bit - 1 in self._received)
        return replace(packet, ack=ack, mask=mask)
