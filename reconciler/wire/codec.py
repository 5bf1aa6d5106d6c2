"""What all of Idunn's formats are made of: MessagePack, digests and times, and the error for bad ones."""

import hashlib
import re
import reprlib
from datetime import UTC, datetime, timedelta
from typing import Any

import msgpack

DIGEST_LABEL = "sha256-"
RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)", re.ASCII)
MAX_VALUES = 65536
"""In one message or record. A value of one byte may take seventy once it is decoded."""

_MAX_UNCOUNTED_BYTES = 2048
# The first bytes by which MessagePack begins an array, and a map.
_ARRAY_MARKERS = {*range(0x90, 0xA0), 0xDC, 0xDD}
_MAP_MARKERS = {*range(0x80, 0x90), 0xDE, 0xDF}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_YEAR_10000_MS = 253_402_300_800_000

_BRIEF = reprlib.Repr()
_BRIEF.maxstring = 160
_BRIEF.maxlevel = 2


class WireError(ValueError):
    """Bytes or values that the formats do not allow, or a proof that does not hold."""


def require(condition: object, message: str) -> None:
    """Raise `WireError` with this message unless the condition holds."""
    if not condition:
        raise WireError(message)


def brief(value: object) -> str:
    """Return a peer's value, short and printable enough for a message. Bytes may be keys, so they are not shown."""
    return f"{len(value)} bytes" if isinstance(value, bytes) else _BRIEF.repr(value)


def digest(data: bytes) -> str:
    """Return the SHA-256 of some bytes, as Idunn writes it."""
    return labelled(hashlib.sha256(data).hexdigest())


def labelled(hex_digits: str) -> str:
    """Return a SHA-256 that was computed elsewhere, as Idunn writes it."""
    return DIGEST_LABEL + hex_digits


def dumps(value: object) -> bytes:
    data: bytes = msgpack.packb(value)
    return data


def loads(data: bytes, what: str, max_values: int = MAX_VALUES) -> Any:
    """Decode one MessagePack value, within a bound on memory. `what` names the data in an error."""
    try:
        if len(data) <= _MAX_UNCOUNTED_BYTES or _holds_at_most(data, max_values):
            return msgpack.unpackb(data)
    except (ValueError, msgpack.OutOfData) as error:
        reason = str(error) or type(error).__name__
        raise WireError(f"{what} is not one MessagePack value ({reason})") from None
    raise WireError(f"{what} is not one MessagePack value of at most {max_values} items")


def format_time(ms: int) -> str:
    """Return a time in RFC 3339, as Idunn writes it: a whole second has no fraction."""
    require(ms < _YEAR_10000_MS, f"{ms} ms is past the last RFC 3339 time")
    return (_EPOCH + ms * _MILLISECOND).isoformat(timespec="milliseconds" if ms % 1000 else "seconds")


def parse_time(text: str) -> int:
    """Return an RFC 3339 time in milliseconds since 1970."""
    try:
        require(RFC_3339.fullmatch(text), "malformed")
        return (datetime.fromisoformat(text) - _EPOCH) // _MILLISECOND
    except ValueError:
        raise WireError(f"{brief(text)} is not an RFC 3339 time") from None


def _holds_at_most(data: bytes, max_values: int) -> bool:
    """Whether the data claims no more than this many values.

    They are counted without being built, as the decoder allocates what a header claims before it sees the items.
    """
    unpacker = msgpack.Unpacker(max_buffer_size=len(data))
    unpacker.feed(data)
    claimed, seen = 1, 0
    while seen < claimed <= max_values and unpacker.tell() < len(data):
        seen += 1
        marker = data[unpacker.tell()]
        if marker in _ARRAY_MARKERS:
            claimed += unpacker.read_array_header()
        elif marker in _MAP_MARKERS:
            claimed += 2 * unpacker.read_map_header()
        else:
            unpacker.skip()
    return claimed <= max_values
