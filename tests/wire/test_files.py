"""Stores, private identities and anchors."""

import dataclasses
import random

import msgpack
import pytest

from reconciler.wire import activation, codec, container, expected, identity, keys
from tests.wire import launches

LAUNCH = launches.Launch()
STORE = container.single("web", LAUNCH.expected, launches.NOW)
HEADER, CATALOG, ROWS = msgpack.unpackb(STORE)
SEED = bytes(range(32))
PUBLIC_KEY_SLOT, SEED_SLOT = 2, 3


def enroll(profile=keys.PROVIDER, machine_id="host-a"):
    return identity.enroll(profile, seed=SEED, nonce=bytes(32), machine_id=machine_id, created_ms=launches.NOW)


def altered(private_file, change):
    """The identity file, after `change` has edited the list of its record's slots."""
    [[key, type_name, payload, *rest]] = msgpack.unpackb(private_file)
    slots = msgpack.unpackb(payload)
    change(slots)
    return msgpack.packb([[key, type_name, msgpack.packb(slots), *rest]])


def test_a_store_is_ordered_by_type_then_key_whatever_order_it_was_given():
    envelopes = [container.wrap(key, record, 1) for record in (LAUNCH.expected, LAUNCH.activation) for key in "abc"]
    assert container.unpack(container.pack(random.Random(1).sample(envelopes, 6))) == tuple(envelopes)


def test_only_gives_the_one_record_or_none():
    assert container.only(STORE, expected.Expected) == LAUNCH.expected
    assert container.only(container.pack([]), expected.Expected) is None
    with pytest.raises(codec.WireError, match=r"not idunn\.runtime_activation\.v2"):
        container.only(STORE, activation.Activation)
    with pytest.raises(codec.WireError, match="not 2 records"):
        container.only(container.pack(container.wrap(key, LAUNCH.expected, 1) for key in "ab"), expected.Expected)


@pytest.mark.parametrize(
    ("store", "cause"),
    [
        (["cultcache.store.v3", [], [], []], "store.v3"),
        ({}, "not a CultCache snapshot"),
        ([HEADER, [], ROWS], "not in the store's catalog"),
        ([HEADER, CATALOG, ROWS * 2], "twice"),
        ([HEADER, CATALOG, [ROWS[0][:3]]], "4 slots"),
        ([HEADER, CATALOG, [[*ROWS[0][:3], "text"]]], "payload must be of type bytes"),
        ([HEADER, [CATALOG[0][:6]], ROWS], "7 slots"),
        ([HEADER, [*CATALOG, [CATALOG[0][0], "other", *CATALOG[0][2:]]], ROWS], "two types"),
    ],
)
def test_a_malformed_store_is_refused_with_the_cause(store, cause):
    with pytest.raises(codec.WireError, match=cause):
        container.unpack(msgpack.packb(store))


def test_a_store_that_could_not_be_read_back_is_not_written():
    envelope = container.wrap("web", LAUNCH.expected, 1)
    with pytest.raises(codec.WireError, match="twice"):
        container.pack([envelope, envelope])
    with pytest.raises(codec.WireError, match="two types"):
        container.pack([envelope, dataclasses.replace(envelope, type="other")])


@pytest.mark.parametrize("profile", [keys.PROVIDER, keys.IDUNN, keys.ODIN, keys.OPERATOR], ids=lambda role: role.name)
def test_an_identity_signs_what_its_anchor_verifies_in_that_role_alone(profile):
    key = identity.unlock(profile, enroll(profile), "host-a\n")
    anchor = identity.read_anchor(profile, identity.anchor_of(profile, enroll(profile)))
    assert (anchor.identity_id, anchor.created_ms) == (key.id, launches.NOW)
    signature = key.sign("ab", b"c")
    keys.verify(profile, anchor.public_key, "ab", b"c", signature)
    for role, purpose, payload in [
        (keys.ACTIVATION, "ab", b"c"),
        (profile, "a", b"bc"),
        (profile, "ab", b"d"),
    ]:
        with pytest.raises(codec.WireError, match="does not verify"):
            keys.verify(role, anchor.public_key, purpose, payload, signature)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (enroll(machine_id="host-b"), "another machine"),
        (enroll(keys.ODIN), "odin.topology_identity"),
        (identity.anchor_of(keys.PROVIDER, enroll()), "not a private identity file"),
        (altered(enroll(), lambda slots: slots[SEED_SLOT].reverse()), "seed is damaged"),
        (altered(enroll(), lambda slots: slots[PUBLIC_KEY_SLOT].reverse()), "does not belong"),
    ],
    ids=["host", "role", "anchor", "seed", "public-key"],
)
def test_the_wrong_identity_file_does_not_unlock(data, cause):
    with pytest.raises(codec.WireError, match=cause):
        identity.unlock(keys.PROVIDER, data, "host-a")


def test_an_identity_unlocks_with_bin_slots_and_on_a_host_with_no_machine_id():
    def to_bin(slots):
        for slot in (PUBLIC_KEY_SLOT, SEED_SLOT):
            slots[slot] = bytes(slots[slot])

    wanted = keys.Key(keys.PROVIDER, SEED).id
    assert identity.unlock(keys.PROVIDER, altered(enroll(), to_bin), "host-a").id == wanted
    assert identity.unlock(keys.PROVIDER, enroll(), None).id == wanted


def test_an_identity_is_not_made_without_a_machine_id():
    with pytest.raises(codec.WireError, match="machine id is empty"):
        enroll(machine_id="\n")
