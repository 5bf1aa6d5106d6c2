"""CultCache's `.cc` snapshot: a catalog of schemas, and rows that each hold one encoded record."""

from collections.abc import Iterable
from typing import Any, TypeVar

from reconciler.wire import codec
from reconciler.wire.records import WireRecord

HEADER = "cultcache.store.v1"
MAX_VALUES = 5 * 65536
"""Enough for 65,536 rows, as a row counts as five values."""

R = TypeVar("R", bound=WireRecord)


class Envelope(WireRecord):
    """One encoded record, with its key and its type.

    The slot order is that of a private identity file, which stores envelopes as they are.
    """

    key: str
    type: str
    payload: bytes
    stored_at: str
    schema_id: str


def wrap(key: str, record: WireRecord, stored_at_ms: int) -> Envelope:
    return Envelope(
        key=key,
        type=record.TYPE,
        payload=record.encode(),
        stored_at=codec.format_time(stored_at_ms),
        schema_id=record.SCHEMA,
    )


def single(key: str, record: WireRecord, stored_at_ms: int) -> bytes:
    """Return a whole store that holds one record."""
    return pack([wrap(key, record, stored_at_ms)])


def only(data: bytes, kind: type[R]) -> R | None:
    """Return the record of a store that holds one, or None if it is empty."""
    envelopes = unpack(data)
    return kind.decode(sole_payload(envelopes, kind.TYPE, kind.SCHEMA)) if envelopes else None


def sole_payload(envelopes: tuple[Envelope, ...], type_name: str, schema_id: str) -> bytes:
    """Return the payload of the only envelope. Raise `WireError` if there are more, or it is of another kind."""
    codec.require(len(envelopes) == 1, f"the store must hold one {schema_id}, not {len(envelopes)} records")
    [envelope] = envelopes
    codec.require(
        (envelope.type, envelope.schema_id) == (type_name, schema_id),
        f"the store holds {codec.brief(envelope.schema_id)} of type {codec.brief(envelope.type)}, not {schema_id}",
    )
    return envelope.payload


def pack(envelopes: Iterable[Envelope]) -> bytes:
    """Return a store of these envelopes, in the same bytes as CultCache's Rust writer would."""
    ordered = sorted(envelopes, key=lambda envelope: (envelope.type, envelope.key))
    _require_unique(ordered)
    schemas = sorted({(envelope.schema_id, envelope.type) for envelope in ordered})
    catalog = [_catalog_entry(schema, type_name) for schema, type_name in schemas]
    _types_by_schema(catalog)  # It refuses a schema that serves two types.
    rows = [[envelope.key, envelope.schema_id, envelope.stored_at, envelope.payload] for envelope in ordered]
    return codec.dumps([HEADER, catalog, rows])


def unpack(data: bytes) -> tuple[Envelope, ...]:
    """Return the envelopes in a store."""
    match codec.loads(data, "the store", MAX_VALUES):
        case [str(header), *_] if header != HEADER:
            raise codec.WireError(f"the store's format is {codec.brief(header)}; only {HEADER} is supported")
        case [str(), list(catalog), list(rows)]:
            types = _types_by_schema(catalog)
            envelopes = tuple(_envelope(row, types) for row in rows)
            _require_unique(envelopes)
            return envelopes
    raise codec.WireError("the store is not a CultCache snapshot of header, catalog and rows")


def _catalog_entry(schema: str, type_name: str) -> list[object]:
    description = f'{{"schemaName":"{schema}","schemaVersion":"{schema}.v1","members":[]}}'
    return [schema, type_name, f"{schema}.v1", schema, description, [schema], []]


def _types_by_schema(catalog: list[Any]) -> dict[str, str]:
    types: dict[str, str] = {}
    for entry in catalog:
        match entry:
            case [str(schema), str(type_name), _, _, _, _, _]:
                known = types.setdefault(schema, type_name)
                codec.require(known == type_name, f"schema {codec.brief(schema)} serves two types")
            case _:
                raise codec.WireError("a catalog entry must have 7 slots, starting with schema id and type")
    return types


def _envelope(row: Any, types: dict[str, str]) -> Envelope:
    match row:
        case [key, str(schema), stored_at, payload]:
            codec.require(schema in types, f"schema {codec.brief(schema)} is not in the store's catalog")
            return Envelope(key=key, type=types[schema], payload=payload, stored_at=stored_at, schema_id=schema)
    raise codec.WireError("a row must have 4 slots: key, schema id, time and payload")


def _require_unique(envelopes: Iterable[Envelope]) -> None:
    seen = set()
    for envelope in envelopes:
        name = envelope.type, envelope.key
        if name in seen:
            raise codec.WireError(f"the store holds {codec.brief(name)} twice")
        seen.add(name)
