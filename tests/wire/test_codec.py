"""Every record has one encoding, and no other bytes are taken for it."""

import dataclasses
import itertools
import random
from typing import Annotated

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.wire import codec, expected, presence, slots
from reconciler.wire.records import WireRecord
from tests.wire import launches

LAUNCH = launches.Launch(**launches.STATEFUL)
RECORDS = [LAUNCH.expected, LAUNCH.activation, LAUNCH.sign(), LAUNCH.lease()]

every_record = pytest.mark.parametrize("record", RECORDS, ids=lambda record: type(record).__name__)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
ids = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=64)


def with_slot(record, name, value):
    """The record's encoding, with one slot overwritten."""
    names = [field.name for field in dataclasses.fields(record)]
    raw = msgpack.unpackb(record.encode())
    raw[names.index(name)] = value
    return msgpack.packb(raw)


@seeded
@given(
    target=ids,
    contracts=st.sets(st.tuples(ids, ids, ids), max_size=4),
    capacity=st.integers(1, 2**32 - 1),
    sequence=st.integers(1, 2**64 - 1),
)
def test_any_launch_survives_a_round_trip_and_proves_itself(target, contracts, capacity, sequence):
    in_byte_order = sorted(contracts, key=lambda contract: [part.encode() for part in contract])
    capabilities = tuple(
        expected.Capability(capability=name, schema=schema, compatibility=version, minimum_capacity=capacity)
        for name, schema, version in in_byte_order
    )
    launch = launches.Launch(target=target, capabilities=capabilities, **launches.STATEFUL)
    signed = launch.sign(sequence=sequence)
    for record in (launch.expected, launch.activation, launch.lease(epoch=sequence), signed):
        assert type(record).decode(record.encode()) == record
    assert launch.judge(signed) == signed


@seeded
@given(st.integers(1, 253_402_300_799_999))
def test_times_survive_a_round_trip(ms):
    assert codec.parse_time(codec.format_time(ms)) == ms


@pytest.mark.parametrize("text", ["2027-01-02", "2027-01-02T07:12:55", "2027-13-02T07:12:55Z", ""])
def test_a_time_must_be_whole_real_and_zoned(text):
    with pytest.raises(codec.WireError, match="RFC 3339"):
        codec.parse_time(text)


@every_record
def test_damaged_bytes_are_refused_or_are_the_encoding_of_what_they_decode_to(record):
    dice, refused = random.Random(1), 0
    for _ in range(1500):
        data = bytearray(record.encode())
        at = dice.randrange(len(data))
        data[at : at + dice.randrange(3)] = dice.randbytes(dice.randrange(3))
        try:
            assert type(record).decode(bytes(data)).encode() == data
        except codec.WireError:
            refused += 1
    assert refused > 1000


@every_record
def test_no_slot_takes_a_value_of_another_type(record):
    for field, right in zip(dataclasses.fields(record), msgpack.unpackb(record.encode()), strict=True):
        for wrong in (True, 1, 1.0, "x", b"x", [1], {}, msgpack.ExtType(1, b"")):
            if type(wrong) is not type(right):
                with pytest.raises(codec.WireError):
                    type(record).decode(with_slot(record, field.name, wrong))


@every_record
def test_the_slot_count_is_exact_and_nothing_may_follow(record):
    raw = msgpack.unpackb(record.encode())
    for wrong in (raw[:-1], [*raw, None]):
        with pytest.raises(codec.WireError, match=f"{len(raw)} slots, not {len(wrong)}"):
            type(record).decode(msgpack.packb(wrong))
    with pytest.raises(codec.WireError, match="not one MessagePack value"):
        type(record).decode(record.encode() + b"\xc0")


@pytest.mark.parametrize("two", [b"\xcc\x02", b"\xd0\x02", b"\xcd\x00\x02"])
def test_only_the_shortest_encoding_is_accepted(two):
    with pytest.raises(codec.WireError, match="canonical"):
        expected.Capability.decode(launches.API.encode()[:-1] + two)


@pytest.mark.parametrize("data", [b"", b"\x91" * 100_000, b"\xdd\xff\xff\xff\xff", b"\xa1\xff", b"\x81\x90\x01"])
def test_bytes_that_are_not_messagepack_are_refused(data):
    with pytest.raises(codec.WireError, match="not one MessagePack value"):
        presence.Presence.decode(data)


def test_bin_and_integer_arrays_are_not_interchangeable():
    class Both(WireRecord):
        plain: bytes
        listed: Annotated[bytes, slots.Ints()]

    assert Both(plain=b"\xff", listed=b"\xff").encode() == b"\x92\xc4\x01\xff\x91\xcc\xff"
    for wrong in ([b"a", b"a"], [[1], [1]], [b"a", [256]], [b"a", [True]]):
        with pytest.raises(codec.WireError):
            Both.decode(msgpack.packb(wrong))


@pytest.mark.parametrize(
    ("slot", "value"),
    [
        *[("target", bad) for bad in ("", " web", "web\u2003", "a\nb", "a\x85b", "\ud800", "é" * 129, None)],
        *[("plan_id", bad) for bad in ("sha256:" + "a" * 64, "sha256-" + "A" * 64, launches.DIGEST + "\n")],
        *[("source_repository", bad) for bad in ("a.org/b", "org/b/c", "a.org/../c", "https://a.org/b/c")],
        ("source_revision", "1" * 39),
        ("schema_version", "idunn.expected_incarnation.v1"),
        ("state_contract_sha256", launches.DIGEST),
        ("write_lease_required", True),
        ("capabilities", [launches.API]),
        ("capabilities", (launches.API, launches.API)),
        ("capabilities", (launches.API, dataclasses.replace(launches.API, capability="a"))),
        ("capabilities", tuple(dataclasses.replace(launches.API, schema=f"{n:03}") for n in range(257))),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_an_invalid_expected_cannot_be_made_and_the_slot_is_named(slot, value):
    with pytest.raises(codec.WireError, match=slot):
        launches.Launch(**{slot: value})


@pytest.mark.parametrize(
    ("transport", "stable", "candidate"),
    [("http", "http://a", "http://a"), ("http", "http://a", "https://b"), ("tcp", "https://a", "tcp://b")],
)
def test_a_route_needs_two_endpoints_of_its_transport(transport, stable, candidate):
    with pytest.raises(codec.WireError, match="endpoint"):
        expected.Route(route_id="r", transport=transport, stable_endpoint=stable, candidate_endpoint=candidate)


def test_a_dependency_is_unresolved_managed_or_external():
    def is_valid(kind, name, authority, projection, endpoint):
        raw = [kind, "c", "s", "v1", 1, "before-promotion", name, authority, projection, endpoint]
        try:
            return bool(expected.Dependency.decode(msgpack.packb(raw)))
        except codec.WireError:
            return False

    managed, external, digest = expected.MANAGED, expected.EXTERNAL, launches.DIGEST
    kinds = ["required", "bootstrap", external]
    forms = itertools.product(kinds, [None, "p"], [None, managed, external], [None, digest], [None, "e"])
    assert {form for form in forms if is_valid(*form)} == {
        ("required", None, None, None, None),
        ("required", "p", managed, digest, None),
        ("required", "p", managed, digest, "e"),
        (external, None, None, None, None),
        (external, "p", external, None, "e"),
    }


def test_a_time_past_the_year_9999_is_refused():
    assert codec.format_time(253_402_300_799_999).startswith("9999-12-31T23:59:59.999")
    with pytest.raises(codec.WireError, match="past the last RFC 3339 time"):
        codec.format_time(253_402_300_800_000)
