"""One request and one bounded answer, on a connection of its own."""

import asyncio
import contextlib
import functools
import re
import secrets
import socket
import ssl
from collections.abc import AsyncIterator

import h11

from reconciler.errors import describe
from reconciler.model.target import Address
from reconciler.wire import challenge
from reconciler.wire.rudp import LARGEST_DATAGRAM, RESEND_SECONDS, Link

SECONDS = 3.0
MOST_HEADER_BYTES = 32 * 1024
FRAMING = re.compile(rb"^(?:content-length|transfer-encoding):", re.IGNORECASE | re.MULTILINE)


class Silent(Exception):
    """Not one byte came back."""


class NotListening(Silent):
    pass


class Garbled(Exception):
    """Something was wrong after the first byte."""


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self.send = writer.write
        self.received = 0

    async def receive(self, most: int = 16384) -> bytes:
        data = await self._reader.read(most)
        self.received += len(data)
        if not self.received:
            raise Silent("the connection was closed without an answer")
        return data

    async def exactly(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (more := await self.receive(size - len(data))):
                raise Garbled("the connection was closed in the middle of the answer")
            data += more
        return bytes(data)


@contextlib.asynccontextmanager
async def connect(address: Address, *, tls_name: str | None = None) -> AsyncIterator[Connection]:
    """One deadline covers everything, so that a slow drip cannot hold it open."""
    connection = writer = None
    try:
        async with asyncio.timeout(SECONDS):
            tls = None if tls_name is None else _unverified()
            reader, writer = await asyncio.open_connection(
                address.host, address.port, ssl=tls, server_hostname=tls_name
            )
            connection = Connection(reader, writer)
            yield connection
    except ConnectionRefusedError:
        raise NotListening(f"nothing listens on {address}") from None
    except OSError as error:
        cause = f"it took more than {SECONDS:g} s" if isinstance(error, TimeoutError) else describe(error)
        if connection and connection.received:
            raise Garbled(f"the answer broke off: {cause}") from None
        raise Silent(f"no answer from {address}: {cause}") from None
    finally:
        if writer:
            writer.transport.abort()


async def http(
    connection: Connection, path: str, headers: dict[str, str], body: bytes | None = None
) -> tuple[int, bytes]:
    """A GET, of which only the status is read, or a POST with its answer. Redirects are not followed."""
    parser = h11.Connection(h11.CLIENT, max_incomplete_event_size=MOST_HEADER_BYTES)
    fields = [*headers.items(), ("Connection", "close"), *([("Content-Length", str(len(body)))] if body else [])]
    request = h11.Request(method="POST" if body else "GET", target=path, headers=fields)
    connection.send(parser.send(request) + (body or b""))
    status, head, content = 0, b"", bytearray()
    while True:
        try:
            event = parser.next_event()
        except h11.RemoteProtocolError as error:
            raise Garbled(f"the answer is not valid HTTP: {str(error)[:100]}") from None
        if isinstance(event, h11.Data):
            content += event.data
        parsed = connection.received - len(parser.trailing_data[0])
        if len(content) > challenge.MAX_BODY:
            raise Garbled("the answer is larger than 1 MiB")
        if parsed - len(content) > MOST_HEADER_BYTES:
            raise Garbled("the answer's headers are larger than 32 KiB")
        if event is h11.NEED_DATA:
            parser.receive_data(data := await connection.receive())
            head += b"" if status else data
        elif isinstance(event, h11.Response):
            status = event.status_code
            if not body or status // 100 != 2:
                return status, b""
            if len(FRAMING.findall(head[:parsed])) != 1:
                raise Garbled("the answer needs exactly one of Content-Length and Transfer-Encoding")
        elif isinstance(event, h11.EndOfMessage):
            return status, bytes(content)


async def framed(connection: Connection, message: bytes) -> bytes:
    connection.send(challenge.frame(message))
    return await connection.exactly(challenge.frame_length(await connection.exactly(challenge.FRAME_HEADER)))


async def rudp(address: Address, message: bytes) -> bytes:
    """Short of a whole answer or a disconnect, loss cannot be told from absence, so all else is silence."""
    loop, link = asyncio.get_running_loop(), Link(secrets.randbits(31) + 1, secrets.randbits(30) + 1)
    link.connect()
    link.send(message)
    answer, deadline, resent = None, loop.time() + SECONDS, loop.time()
    with socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET, socket.SOCK_DGRAM) as peer:
        peer.setblocking(False)
        try:
            peer.connect((address.host, address.port))
            while answer is None and link.closed is None and loop.time() < deadline:
                if overdue := loop.time() >= resent + RESEND_SECONDS:
                    resent = loop.time()
                for datagram in link.outgoing(resend=overdue):
                    peer.send(datagram)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(resent + RESEND_SECONDS):
                        answer = link.receive(await loop.sock_recv(peer, LARGEST_DATAGRAM))
                    await asyncio.sleep(0)  # A flood must not keep the loop to itself.
        except ConnectionRefusedError:
            raise NotListening(f"nothing listens on {address}") from None
        except OSError as error:
            raise Silent(f"no answer from {address}: {describe(error)}") from None
        finally:
            # Odin keeps few connections, and drops an idle one only after 30 s.
            with contextlib.suppress(OSError):
                for datagram in (
                    *link.outgoing(),
                    link.disconnect("snapshot-complete" if answer else "snapshot-timeout"),
                ):
                    peer.send(datagram)
    if answer is None:
        raise Silent(f"no answer from {address}: {'it disconnected' if link.closed is not None else 'it timed out'}")
    return answer


@functools.cache
def _unverified() -> ssl.SSLContext:
    """The proof is in the signature. A certificate's troubles are reported apart from it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
