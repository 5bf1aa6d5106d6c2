"""Answers the challenge over HTTP and over plain TCP, for any server."""

from typing import NamedTuple, Protocol

from reconciler.runtime.signer import Signer
from reconciler.wire import challenge, codec


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Reply(NamedTuple):
    """An HTTP response, for the server to send as it is."""

    status: int
    reason: str
    headers: tuple[tuple[str, str], ...]
    body: bytes


def _reply(status: int, reason: str, body: bytes, *headers: tuple[str, str], kind: str = "text/plain") -> Reply:
    return Reply(status, reason, (("content-type", kind), ("content-length", str(len(body))), *headers), body)


NO_LEASE = _reply(503, "Service Unavailable", b"waiting for the write lease\n", ("retry-after", "1"))
_NOT_MANAGED = _reply(404, "Not Found", b"this app was not started by a reconciler\n")
_NOT_POST = _reply(405, "Method Not Allowed", b"a challenge is a POST\n", ("allow", "POST"))
_NO_LENGTH = _reply(411, "Length Required", b"a challenge needs a Content-Length\n")
_TOO_LARGE = _reply(413, "Content Too Large", b"a challenge is at most %d bytes\n" % challenge.MAX_BODY)


def answer_http(signer: Signer, method: str, content_length: str | None, body: Readable) -> Reply:
    """Return the reply to a request for the challenge path."""
    length = body_length(signer, method, content_length)
    if isinstance(length, Reply):
        return length
    return answer_body(signer, body.read(length))


def body_length(signer: Signer, method: str, content_length: str | None) -> int | Reply:
    """Return how much of a request's body to read, or the reply that makes reading needless."""
    if not signer.managed:
        return _NOT_MANAGED
    if method != "POST":
        return _NOT_POST
    if not (content_length and content_length.isdecimal()):
        return _NO_LENGTH
    if len(content_length) > 20 or int(content_length) > challenge.MAX_BODY:
        return _TOO_LARGE
    return int(content_length)


def answer_body(signer: Signer, body: bytes) -> Reply:
    """Return the reply to a challenge that has been read: the signed answer, or a refusal."""
    try:
        return _reply(200, "OK", signer.answer(body), kind=challenge.CONTENT_TYPE)
    except codec.WireError as error:
        return _reply(400, "Bad Request", challenge.refusal(str(error)), kind=challenge.CONTENT_TYPE)


def answer_tcp(signer: Signer, stream: Readable) -> bytes:
    """Read one framed challenge from a buffered stream, and return the frame to send: an answer or a refusal."""
    try:
        length = challenge.frame_length(stream.read(challenge.FRAME_HEADER))
        return challenge.frame(signer.answer(stream.read(length)))
    except codec.WireError as error:
        return challenge.frame(challenge.refusal(str(error)))
