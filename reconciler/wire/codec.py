"""Records: MessagePack arrays with a fixed number of typed slots, and exactly one encoding.

A subclass of `WireRecord` is a frozen, keyword-only dataclass whose fields are its slots, in order. The
annotations are the schema. They are checked whenever a record is made, so an invalid one never exists.
"""

import dataclasses
import functools
import hashlib
import itertools
import re
import reprlib
import types
import typing
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import msgpack

DIGEST_LABEL = "sha256-"
MAX_VALUES = 65536
"""In one message or record. A value of one byte may take seventy once it is decoded."""
_SMALL = 2048
_ARRAYS, _MAPS = {*range(0x90, 0xA0), 0xDC, 0xDD}, {*range(0x80, 0x90), 0xDE, 0xDF}


class WireError(ValueError):
    """Bytes or values that the formats do not allow, or a proof that does not hold."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise WireError(message)


def digest(data: bytes) -> str:
    """Return the SHA-256 of some bytes, as Idunn writes it."""
    return labelled(hashlib.sha256(data).hexdigest())


def labelled(hex_digits: str) -> str:
    """Return a SHA-256 that was computed elsewhere, as Idunn writes it."""
    return DIGEST_LABEL + hex_digits


def dumps(value: object) -> bytes:
    data: bytes = msgpack.packb(value)
    return data


def loads(data: bytes, what: str, most_values: int = MAX_VALUES) -> Any:
    try:
        if len(data) <= _SMALL or _holds_at_most(data, most_values):
            return msgpack.unpackb(data)
    except (ValueError, msgpack.OutOfData) as error:
        reason = str(error) or type(error).__name__
        raise WireError(f"{what} is not one MessagePack value ({reason})") from None
    raise WireError(f"{what} is not one MessagePack value of at most {most_values} items")


def _holds_at_most(data: bytes, most_values: int) -> bool:
    """Counts without building, as the decoder allocates what a header claims before it sees the items."""
    reader = msgpack.Unpacker(max_buffer_size=len(data))
    reader.feed(data)
    claimed, seen = 1, 0
    while seen < claimed <= most_values and reader.tell() < len(data):
        seen, head = seen + 1, data[reader.tell()]
        if head in _ARRAYS:
            claimed += reader.read_array_header()
        elif head in _MAPS:
            claimed += 2 * reader.read_map_header()
        else:
            reader.skip()
    return claimed <= most_values


_BRIEF = reprlib.Repr()
_BRIEF.maxstring, _BRIEF.maxlevel = 160, 2


def brief(value: object) -> str:
    """A peer's value, short and printable enough for a message. Bytes may be keys, so they are not shown."""
    return f"{len(value)} bytes" if isinstance(value, bytes) else _BRIEF.repr(value)


_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_YEAR_10000 = 253_402_300_800_000
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)", re.ASCII)


def format_time(ms: int) -> str:
    """RFC 3339 as Idunn writes it: a whole second has no fraction."""
    require(ms < _YEAR_10000, f"{ms} ms is past the last RFC 3339 time")
    return (_EPOCH + ms * _MILLISECOND).isoformat(timespec="milliseconds" if ms % 1000 else "seconds")


def parse_time(text: str) -> int:
    try:
        require(_RFC_3339.fullmatch(text), "malformed")
        return (datetime.fromisoformat(text) - _EPOCH) // _MILLISECOND
    except ValueError:
        raise WireError(f"{brief(text)} is not an RFC 3339 time") from None


class Rule(NamedTuple):
    """What a slot's value must be, beyond its Python type."""

    wants: str
    holds: Callable[[Any], object]


class Ints(NamedTuple):
    """Marks bytes that travel as an array of integers. With `or_bin`, bin is read as well."""

    or_bin: bool = False


def matching(pattern: str, wants: str) -> Rule:
    return Rule(wants, re.compile(pattern).fullmatch)


def one_of(*choices: str) -> Rule:
    return Rule(" or ".join(map(repr, choices)), choices.__contains__)


def sized(*sizes: int) -> Rule:
    return Rule(f"{' or '.join(map(str, sizes))} bytes", lambda data: len(data) in sizes)


_has_control = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]").search


def text(limit: int) -> Rule:
    return Rule(
        f"at most {limit} bytes with no control character",
        lambda value: len(value) <= limit and not _has_control(value) and len(value.encode()) <= limit,
    )


def ascending(key: Callable[[Any], Any], by: str) -> Rule:
    return Rule(
        f"at most 256 entries, sorted by {by}, without duplicates",
        lambda items: len(items) <= 256 and all(a < b for a, b in itertools.pairwise(map(key, items))),
    )


_TRIMMED = Rule("non-empty, with no white space around it", lambda value: value and value == value.strip())

Id = Annotated[str, text(256), _TRIMMED]
Endpoint = Annotated[str, text(2048), _TRIMMED]
Digest = Annotated[str, matching("sha256-[0-9a-f]{64}", "'sha256-' and 64 lowercase hex digits")]
Time = Annotated[str, Rule("an RFC 3339 time", _RFC_3339.fullmatch)]
Capacity = Annotated[int, Rule("from 1 to 2^32 - 1", lambda value: 0 < value < 2**32)]
Positive = Annotated[int, Rule("from 1 to 2^64 - 1", lambda value: 0 < value < 2**64)]
Millis = Positive
Algorithm = Annotated[str, one_of("ed25519")]
Signature = Annotated[bytes, sized(64)]


@typing.dataclass_transform(kw_only_default=True, frozen_default=True)
class WireRecord:
    """Nested structures are records too; they leave `TYPE` and `SCHEMA` empty."""

    TYPE: ClassVar[str] = ""
    SCHEMA: ClassVar[str] = ""
    _slots: ClassVar[dict[str, "_Slot"]]

    def __init_subclass__(cls) -> None:
        made: Any = dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        cls._slots = {field.name: _compile(field.type) for field in dataclasses.fields(made)}

    def __post_init__(self) -> None:
        try:
            for name, slot in self._slots.items():
                slot.check(getattr(self, name), name)
            if self.SCHEMA and (version := vars(self)["schema_version"]) != self.SCHEMA:
                raise WireError(f"schema_version must be {self.SCHEMA!r}, not {brief(version)}")
            self.validate()
        except WireError as error:
            raise WireError(f"{type(self).__name__}: {error}") from None

    def validate(self) -> None:
        """Override with the rules that span several slots."""

    def encode(self) -> bytes:
        return dumps(self._dump())

    def encode_with(self, **slots: object) -> bytes:
        """The encoding with some slots overwritten, unchecked: what a signature covers."""
        return dumps(self._dump(slots))

    @classmethod
    def signed(cls, sign: Callable[[bytes], dict[str, bytes]], blank: dict[str, object], **values: Any) -> Self:
        """`sign` fills the signature slots, given the encoding with those slots as in `blank`."""
        draft: Any = cls(**values, **dict.fromkeys(blank, bytes(64)))
        record: Self = dataclasses.replace(draft, **sign(draft.encode_with(**blank)))
        return record

    @classmethod
    def decode(cls, data: bytes) -> Self:
        raw = loads(data, cls.__name__)
        record = cls._load(raw)
        require(dumps(raw) == data, f"{cls.__name__} is not in canonical MessagePack")
        return record

    @functools.cached_property
    def digest(self) -> str:
        return digest(self.encode())

    def _dump(self, overwritten: dict[str, object] | None = None) -> list[object]:
        raw = {name: slot.dump(getattr(self, name)) for name, slot in self._slots.items()}
        return list((raw | (overwritten or {})).values())

    @classmethod
    def _load(cls, raw: object) -> Self:
        slots = cls._slots
        if type(raw) is not list or len(raw) != len(slots):
            found = len(raw) if type(raw) is list else brief(raw)
            raise WireError(f"{cls.__name__} must be an array of {len(slots)} slots, not {found}")
        pairs = zip(slots.items(), raw, strict=True)
        return cls(**{name: slot.load(value) for (name, slot), value in pairs})


class _Slot(NamedTuple):
    """`load` converts what it can and leaves the rest for `check` to name."""

    check: Callable[[Any, str], None]
    dump: Callable[[Any], Any] = lambda value: value
    load: Callable[[Any], Any] = lambda raw: raw


def _compile(hint: Any) -> _Slot:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        return functools.reduce(_annotate, arguments[1:], _compile(arguments[0]))
    if origin in (typing.Union, types.UnionType):
        return _optional(_compile(arguments[0]))
    if origin is typing.Literal:
        return _annotate(_compile(str), one_of(*arguments))
    if origin is tuple:
        return _sequence(_compile(arguments[0]))
    if issubclass(hint, WireRecord):
        return _Slot(_exactly(hint), hint._dump, hint._load)
    return _Slot(_exactly(hint))


def _exactly(kind: type) -> Callable[[Any, str], None]:
    def check(value: object, name: str) -> None:
        # Not isinstance: True would pass for an integer.
        if type(value) is not kind:
            raise WireError(f"{name} must be of type {kind.__name__}, not {type(value).__name__}")

    return check


def _optional(inner: _Slot) -> _Slot:
    return _Slot(
        lambda value, name: None if value is None else inner.check(value, name),
        lambda value: None if value is None else inner.dump(value),
        lambda raw: None if raw is None else inner.load(raw),
    )


def _sequence(item: _Slot) -> _Slot:
    is_tuple = _exactly(tuple)

    def check(values: Any, name: str) -> None:
        is_tuple(values, name)
        for value in values:
            item.check(value, f"each of {name}")

    return _Slot(
        check,
        lambda values: [item.dump(value) for value in values],
        lambda raw: tuple(map(item.load, raw)) if type(raw) is list else raw,
    )


def _annotate(inner: _Slot, mark: Rule | Ints) -> _Slot:
    if isinstance(mark, Ints):
        return inner._replace(dump=list, load=functools.partial(_load_ints, or_bin=mark.or_bin))

    def check(value: object, name: str) -> None:
        inner.check(value, name)
        if not mark.holds(value):
            raise WireError(f"{name} must be {mark.wants}, not {brief(value)}")

    return inner._replace(check=check)


def _load_ints(raw: object, *, or_bin: bool) -> object:
    if type(raw) is list and all(type(byte) is int and 0 <= byte < 256 for byte in raw):
        return bytes(raw)
    require(or_bin or type(raw) is not bytes, "found bin where an array of integers belongs")
    return raw
