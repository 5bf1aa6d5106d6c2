"""Stored values as JSON. An unknown key is an error, so a newer version's record is never half read."""

from typing import Any, TypeVar

import pydantic

T = TypeVar("T")

_adapters: dict[type, pydantic.TypeAdapter[Any]] = {}


def _adapter(kind: Any) -> pydantic.TypeAdapter[Any]:
    if kind not in _adapters:
        # A dataclass takes a configuration only from what surrounds it.
        _adapters[kind] = pydantic.TypeAdapter(kind | None, config=pydantic.ConfigDict(extra="forbid"))
    return _adapters[kind]


def dumps(value: object) -> bytes:
    return _adapter(type(value)).dump_json(value)


def loads(kind: type[T], data: bytes | str) -> T:
    """Raises ValueError, naming the first place that is wrong but not its content."""
    try:
        value = _adapter(kind).validate_json(data)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{first['msg']} at {'.'.join(map(str, first['loc'])) or 'the top'}") from None
    if not isinstance(value, kind):
        raise ValueError("it is empty")
    return value
