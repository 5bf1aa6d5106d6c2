"""Byte for byte: RUDP against upstream's own datagrams, the rest against vectors made from the description."""

import dataclasses
import json
import types

import pytest

from reconciler.desired import to_target
from reconciler.desired.document import Document
from reconciler.model import projection, record
from reconciler.wire import brakes, codec, container, identity, keys, lease, rudp, topology
from tests.odin import words
from tests.support import shared
from tests.wire.test_vectors import Recorded


def derived(name):
    return shared.path("vectors", "derived", name).read_bytes()


@pytest.fixture
def datagrams():
    found = json.loads(shared.path("vectors", "upstream", "rudp-datagrams.json").read_text())
    return {name: bytes.fromhex(text) for name, text in found.items()}


@pytest.fixture
def service():
    recorded = Recorded("service")
    granted = container.only(recorded.read("lease.cc"), lease.Lease)
    created = identity.read_anchor(keys.PROVIDER, recorded.read("provider-anchor.cc")).created_ms
    launch = words.recorded(recorded.authority, lease=granted, provider_created_ms=created)
    return types.SimpleNamespace(authority=recorded.authority, lease=granted, launch=launch)


def test_upstreams_datagrams_decode_and_encode_again(datagrams):
    assert len(datagrams) == 7
    assert {name: rudp.Packet.decode(data).encode() for name, data in datagrams.items()} == datagrams
    fixture = rudp.Packet(rudp.Kind.DATA, 0x01020304, 0x0B, 42, 41, 0x80000001, (7, 1, 3), "schema", b"hello")
    assert fixture.encode() == datagrams["codec_fixture"]
    assert [sequence for sequence in range(50) if fixture.acknowledges(sequence)] == [9, 40, 41]


def test_a_link_answers_with_the_datagrams_of_odins_server(datagrams):
    client, server = rudp.Link(0x50, 100), rudp.Link(0x50, 1)

    def deliver(*sent):
        for datagram in sent:
            server.receive(datagram)
        return server.outgoing()

    client.connect()
    for datagram in deliver(*client.outgoing()):
        client.receive(datagram)
    assert deliver(rudp.Packet(rudp.Kind.PING, 0x50, payload=b"hi").encode()) == [datagrams["server_pong"]]
    for name in ("server_ack_101", "server_ack_102"):
        client.send(b"a message")
        assert deliver(*client.outgoing()) == [datagrams[name]]
    server.send(rudp.Packet.decode(datagrams["server_snapshot_response"]).payload)
    [response] = map(rudp.Packet.decode, server.outgoing())
    assert dataclasses.replace(response, sequence=0).encode() == datagrams["server_snapshot_response"]
    assert rudp.Link(0x51, 1).disconnect("session refused a packet") == datagrams["server_disconnect"]


def test_a_client_understands_the_refusal_of_odins_server(datagrams):
    client = rudp.Link(0x51, 100)
    client.connect()
    assert codec.loads(client.receive(datagrams["server_refusal"]), "")["error"] == "the catalog refused the document"
    client.receive(datagrams["server_disconnect"])
    assert client.closed == "session refused a packet"


def test_the_projection_is_derived_from_a_record(service):
    binding = '[run]\ncommand = ["app"]\nstateful = true\n[route]\nstable_endpoint = "http://127.0.0.1:1"'
    release = record.Release("plan", to_target.load(Document("/service.toml", binding)), "release", "artifact")
    launches = record.Launches(states=(record.Serving(launch=service.launch, since=0),))
    parts = record.Intent(wanted=release.target), record.Releases(admitted=release), launches
    found = projection.envelopes(record.Record("service").replacing(*parts))
    assert container.pack(found) == derived("projection.cc")


@pytest.mark.parametrize("state", ["warming", "ready"])
def test_odins_correlations_are_accepted_and_signed_anew(service, state):
    facts, store = json.loads(derived("vector.json")), derived(f"odin-store-{state}.cc")
    key = keys.Key(keys.ODIN, bytes.fromhex(facts["odin_seed_hex"]))
    [envelope] = (each for each in container.unpack(store) if each.type == topology.Correlation.TYPE)
    found, now = topology.Correlation.decode(envelope.payload), facts[state]["now_unix_millis"]

    assert envelope.key == facts["incarnation_key"] == topology.incarnation_key(service.authority.expected)
    assert (found.digest, found.publisher_sequence) == (facts[state]["correlation_digest"], facts[state]["sequence"])
    topology.authenticate(found, identity.read_anchor(keys.ODIN, derived("odin-anchor.cc")).public_key, now_ms=now)
    topology.require_about(found, service.authority, lease_digest=service.lease.digest if state == "ready" else None)
    warming = topology.is_warming(found, service.authority, incumbent_lease=None)
    assert (warming, found.ready) == (state == "warming", state == "ready")
    again = words.restated(found, key, publisher_sequence=found.publisher_sequence, observed_at_unix_millis=now)
    assert container.wrap(envelope.key, again, now) == envelope
    assert container.pack(container.unpack(store)) == store


def test_both_brakes_are_read_and_written_again():
    facts = json.loads(derived("vector.json"))
    engaged = container.only(derived("lifecycle-brake-engaged.cc"), brakes.LifecycleBrake)
    released = container.only(derived("deployment-brake-released.cc"), brakes.DeploymentBrake)
    now = facts["brake_now_unix_millis"]
    assert (engaged.status, released.status) == ("engaged", "released")
    assert container.single("service", engaged, now) == derived("lifecycle-brake-engaged.cc")
    assert container.single(released.brake_id, released, now) == derived("deployment-brake-released.cc")
    operator = keys.Key(keys.OPERATOR, bytes.fromhex(facts["operator_seed_hex"]))
    assert identity.read_anchor(keys.OPERATOR, derived("operator-anchor.cc")).identity_id == operator.id
    assert released.authorized_by == operator.id
