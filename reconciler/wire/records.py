"""Idunn's records: MessagePack arrays with a fixed number of typed slots, and exactly one encoding.

A subclass of `WireRecord` is a frozen, keyword-only dataclass whose fields are its slots, in order. The
annotations are the schema (see `slots`). They are checked whenever a record is made, so an invalid one never exists.
"""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from reconciler.wire import codec, slots
from reconciler.wire.codec import WireError

_PLACEHOLDER_SIGNATURE = bytes(64)


@typing.dataclass_transform(kw_only_default=True, frozen_default=True)
class WireRecord:
    """The base of every record. Nested structures are records too; they leave `TYPE` and `SCHEMA` empty."""

    TYPE: ClassVar[str] = ""
    SCHEMA: ClassVar[str] = ""
    _slots: ClassVar[dict[str, "_SlotType"]]

    def __init_subclass__(cls) -> None:
        as_dataclass: Any = dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        cls._slots = {field.name: _slot_type(field.type) for field in dataclasses.fields(as_dataclass)}

    def __post_init__(self) -> None:
        try:
            for name, slot in self._slots.items():
                slot.check(getattr(self, name), name)
            if self.SCHEMA and (version := vars(self)["schema_version"]) != self.SCHEMA:
                raise WireError(f"schema_version must be {self.SCHEMA!r}, not {codec.brief(version)}")
            self.validate()
        except WireError as error:
            raise WireError(f"{type(self).__name__}: {error}") from None

    def validate(self) -> None:
        """Raise `WireError` if slots contradict each other. A record that has such rules overrides this."""

    def encode(self) -> bytes:
        return codec.dumps(self._dump())

    def encode_with(self, **overwritten: object) -> bytes:
        """Return the encoding with some slots overwritten, unchecked. That is what a signature covers."""
        return codec.dumps(self._dump(overwritten))

    @classmethod
    def signed(cls, sign: Callable[[bytes], dict[str, bytes]], blank: dict[str, object], **values: Any) -> Self:
        """Make a record from `values` and the signatures that `sign` returns, by their slots.

        `sign` is given the record's encoding, with those slots as they are in `blank`.
        """
        unsigned: Any = cls(**values, **dict.fromkeys(blank, _PLACEHOLDER_SIGNATURE))
        signatures = sign(unsigned.encode_with(**blank))
        record: Self = dataclasses.replace(unsigned, **signatures)
        return record

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Return the record that these bytes encode. Any other spelling of the same values is refused."""
        raw = codec.loads(data, cls.__name__)
        record = cls._load(raw)
        codec.require(codec.dumps(raw) == data, f"{cls.__name__} is not in canonical MessagePack")
        return record

    @functools.cached_property
    def digest(self) -> str:
        return codec.digest(self.encode())

    def _dump(self, overwritten: dict[str, object] | None = None) -> list[object]:
        raw = {name: slot.dump(getattr(self, name)) for name, slot in self._slots.items()}
        if overwritten:
            raw |= overwritten
        return list(raw.values())

    @classmethod
    def _load(cls, raw: object) -> Self:
        if type(raw) is not list or len(raw) != len(cls._slots):
            actual = len(raw) if type(raw) is list else codec.brief(raw)
            raise WireError(f"{cls.__name__} must be an array of {len(cls._slots)} slots, not {actual}")
        values = {}
        for (name, slot), raw_value in zip(cls._slots.items(), raw, strict=True):
            values[name] = slot.load(raw_value)
        return cls(**values)


class _SlotType(NamedTuple):
    """How the values of one annotation are checked, and converted to and from what MessagePack holds."""

    check: Callable[[Any, str], None]
    """Raises `WireError` for a wrong value. It gets the slot's name too, for the message."""
    dump: Callable[[Any], Any] = lambda value: value
    load: Callable[[Any], Any] = lambda raw: raw
    """Converts what it can, and leaves the rest for `check` to name."""


def _slot_type(annotation: Any) -> _SlotType:
    """Work out what to do with a slot. It is done once for each class, so that no record inspects annotations."""
    origin = typing.get_origin(annotation)
    if origin is None:
        if issubclass(annotation, WireRecord):
            return _SlotType(_type_check(annotation), annotation._dump, annotation._load)
        return _SlotType(_type_check(annotation))
    if origin is typing.Literal:
        return _with_rule(_slot_type(str), slots.one_of(*typing.get_args(annotation)))
    inner_annotation, *marks = typing.get_args(annotation)
    inner = _slot_type(inner_annotation)
    if origin is Annotated:
        for mark in marks:
            inner = _as_ints(inner, mark) if isinstance(mark, slots.Ints) else _with_rule(inner, mark)
        return inner
    if origin in (typing.Union, types.UnionType):
        return _optional(inner)
    if origin is tuple:
        return _sequence(inner)
    raise TypeError(f"a slot cannot be a {annotation}")


def _type_check(kind: type) -> Callable[[Any, str], None]:
    def check(value: object, name: str) -> None:
        # Not isinstance: True would pass for an integer.
        if type(value) is not kind:
            raise WireError(f"{name} must be of type {kind.__name__}, not {type(value).__name__}")

    return check


def _optional(inner: _SlotType) -> _SlotType:
    return _SlotType(
        check=lambda value, name: None if value is None else inner.check(value, name),
        dump=lambda value: None if value is None else inner.dump(value),
        load=lambda raw: None if raw is None else inner.load(raw),
    )


def _sequence(item: _SlotType) -> _SlotType:
    check_tuple = _type_check(tuple)

    def check(values: Any, name: str) -> None:
        check_tuple(values, name)
        for value in values:
            item.check(value, f"each of {name}")

    return _SlotType(
        check=check,
        dump=lambda values: [item.dump(value) for value in values],
        load=lambda raw: tuple(map(item.load, raw)) if type(raw) is list else raw,
    )


def _with_rule(inner: _SlotType, rule: slots.Rule) -> _SlotType:
    def check(value: object, name: str) -> None:
        inner.check(value, name)
        if not rule.holds(value):
            raise WireError(f"{name} must be {rule.wants}, not {codec.brief(value)}")

    return inner._replace(check=check)


def _as_ints(inner: _SlotType, mark: slots.Ints) -> _SlotType:
    def load(raw: object) -> object:
        if type(raw) is list and all(type(byte) is int and 0 <= byte < 256 for byte in raw):
            return bytes(raw)
        codec.require(mark.or_bin or type(raw) is not bytes, "found bin where an array of integers belongs")
        return raw

    return inner._replace(dump=list, load=load)
