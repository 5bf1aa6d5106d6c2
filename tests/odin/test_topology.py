"""What the reader makes of Odin's store: evidence, or a reason why there is none."""

import dataclasses
import os
import random

import pytest

from reconciler.desired import settings
from reconciler.diff import readiness
from reconciler.diff.draft import Draft
from reconciler.linux import files
from reconciler.model import actions, facts, record
from reconciler.observed.proofs import odin
from reconciler.wire import codec, container, expected, identity, keys, presence, topology
from tests.odin import words
from tests.support.host import snapshot
from tests.wire import launches
from tests.wire.launches import DIGEST, NOW

KEY, STRANGER = keys.Key(keys.ODIN, bytes(32)), keys.Key(keys.ODIN, bytes(range(32)))
CONTRACT = {"kind": "required", "capability": "db", "schema": "db.v1", "compatibility": "v1", "provider_id": "db"}
CONTRACT |= {"provider_authority": expected.MANAGED, "provider_expected_projection_sha256": DIGEST}
NEED = expected.Dependency(**CONTRACT, minimum_capacity=2, startup="before-start")
LAUNCH = launches.Launch(**launches.STATEFUL, dependencies=(NEED,))
INCUMBENT = launches.Launch(2, port=2, **launches.STATEFUL)
REMARK = presence.Disagreement(code="write-lease", expected="one", observed="another")
WARMING = {"observed_presence_state": "warming", "observed_write_lease_sha256": None, "ready": False}


def evidence(**changes):
    seen = {"provider_endpoint": None, "observed_capacity": 2, "provider_evidence_sha256": DIGEST, "ready": True}
    return (topology.Evidence(**CONTRACT | seen | changes),)


def word(key=KEY, **changes):
    honest = {
        "target": "web",
        "expected_projection_sha256": LAUNCH.expected.digest,
        "current_activation_sha256": LAUNCH.activation.digest,
        "signed_presence_sha256": DIGEST,
        "observed_presence_state": "active",
        "observed_presence_publisher_sequence": 1,
        "observed_write_lease_sha256": LAUNCH.lease().digest,
        "observed_capabilities": presence.minimums(LAUNCH.expected),
        "runtime_id": "web-runtime",
        "runtime_instance_id": LAUNCH.activation.runtime_instance_id,
        "present": True,
        "ready": True,
        "dependencies": evidence(),
        "disagreements": (),
        "publisher_sequence": 10,
        "observed_at_unix_millis": NOW,
    }
    return topology.sign(key, **honest | changes)


def envelope(found, **changes):
    return dataclasses.replace(container.wrap(topology.incarnation_key(LAUNCH.expected), found, NOW), **changes)


def store(found, **changes):
    return container.pack([envelope(found, **changes)])


class Reader:
    def __init__(self, directory):
        self.store, self.anchor = directory / "topology.cc", directory / "anchor.cc"
        private = identity.enroll(keys.ODIN, seed=bytes(32), nonce=bytes(32), machine_id="any", created_ms=1)
        self.anchor.write_bytes(identity.anchor_of(keys.ODIN, private))
        self.topology = odin.Topology(
            settings.OdinTable.model_construct(topology=str(self.store), anchor=str(self.anchor))
        )

    def ask(self, data=None, **asked):
        if data is not None:
            self.store.with_suffix(".new").write_bytes(data)
            self.store.with_suffix(".new").rename(self.store)
        launch = words.recorded(LAUNCH.authority, lease=LAUNCH.lease())
        challenge = actions.Challenge(launch, None, "odin", "odin", reason="test", **asked)
        return self.topology.proof(challenge, launch.started, 0, NOW)


@pytest.fixture
def reader(tmp_path):
    return Reader(tmp_path)


def test_a_good_record_among_others_is_evidence_and_nothing_is_written(reader, tmp_path):
    other = envelope(word(), type="some.document", schema_id="some.document.v1", payload=b"\xc1")
    broken = envelope(word(), key="another@target", payload=b"\xc1")
    reader.store.write_bytes(container.pack([other, broken, envelope(word())]))
    before, proof = snapshot(tmp_path), reader.ask()
    assert (proof.verdict, proof.adopted, proof.digest, proof.sequence.sequence) == ("ready", True, DIGEST, 10)
    assert [(each.capability, each.capacity) for each in proof.capabilities] == [("web.api", 2)]
    assert snapshot(tmp_path) == before


BAD = {
    "stale, at 30 s": store(word(observed_at_unix_millis=NOW - 30_001)),
    "in the future": store(word(observed_at_unix_millis=NOW + 2_001)),
    "signed with another key": store(word(STRANGER)),
    "signature does not verify": store(dataclasses.replace(word(STRANGER), signer_identity_id=KEY.id)),
    "was altered": store(dataclasses.replace(word(ready=False), ready=True)),
    "no record of this incarnation": store(word(), key="web"),
    "not odin.runtime_topology_correlation.v2": store(word(), schema_id="odin.runtime_topology_correlation.v1"),
    "another incarnation": store(word(expected_projection_sha256=DIGEST)),
    "another launch": store(word(current_activation_sha256=INCUMBENT.activation.digest)),
    "other dependencies": store(word(dependencies=evidence(provider_id="other"))),
    "below its minimum": store(word(dependencies=evidence(observed_capacity=1))),
    "missing capability": store(word(observed_capabilities=())),
    "another write lease": store(word(observed_write_lease_sha256=DIGEST)),
    "without its lease": store(word(observed_write_lease_sha256=None)),
    "`ready` does not fit": store(word(), payload=word().encode_with(observed_presence_state="failed")),
    "`present` does not fit": store(word(), payload=word().encode_with(present=False)),
    "half there": store(word(), payload=word().encode_with(signed_presence_sha256=None)),
    "twice": codec.dumps([*(parts := codec.loads(store(word()), ""))[:2], parts[2] * 2]),
}


@pytest.mark.parametrize("reason", BAD)
def test_a_bad_record_is_no_evidence_and_says_why(reader, reason):
    proof = reader.ask(BAD[reason])
    assert (proof.verdict, proof.sequence, proof.adopted) == ("silent", None, False)
    assert proof.detail.startswith("Odin's store gives no evidence: ") and reason in proof.detail
    assert reader.ask(store(word())).verdict == "ready"


@pytest.mark.parametrize("age", [30_000, -2_000])
def test_a_record_at_either_limit_of_age_counts(reader, age):
    assert reader.ask(store(word(observed_at_unix_millis=NOW - age))).verdict == "ready"


@pytest.mark.parametrize("file", ["store", "anchor"])
@pytest.mark.parametrize("instead", [lambda path: None, os.mkdir, os.mkfifo], ids=["missing", "directory", "fifo"])
def test_a_file_that_is_not_there_is_no_evidence(reader, file, instead):
    assert reader.ask(store(word())).verdict == "ready"
    getattr(reader, file).unlink()
    instead(getattr(reader, file))
    descriptors = len(os.listdir("/proc/self/fd"))
    assert {reader.ask().verdict for _ in range(20)} == {"silent"}
    assert len(os.listdir("/proc/self/fd")) < descriptors + 20


def test_no_torn_or_garbled_store_is_taken_for_other_evidence(reader):
    whole, chance = store(word()), random.Random(1)
    assert {reader.ask(whole[:size]).verdict for size in range(0, len(whole), 3)} == {"silent"}
    for _ in range(500):
        garbled = bytearray(whole)
        garbled[chance.randrange(len(whole))] = chance.randrange(256)
        proof = reader.ask(garbled)
        assert proof.verdict == "silent" or proof.sequence.digest == word().digest


def test_only_the_same_bytes_or_a_higher_sequence_pass_the_mark(reader):
    mark = reader.ask(store(word())).sequence
    assert reader.ask(last_sequence=mark).verdict == "ready"
    assert reader.ask(store(word(publisher_sequence=99)), last_sequence=mark).verdict == "ready"
    for replayed in (word(publisher_sequence=9), word(observed_at_unix_millis=NOW - 1)):
        assert "replayed" in reader.ask(store(replayed), last_sequence=mark).detail
    assert reader.ask(store(word()), last_sequence=record.OdinSequence(STRANGER.id, 99, DIGEST)).verdict == "ready"


def test_the_mark_outlives_its_launch_so_a_later_one_cannot_be_shown_an_older_record(reader):
    def remember(before, proofs):
        draft = Draft(facts.Desired("absent"), before, facts.Observed("", proofs=proofs), facts.Now(0, "boot", NOW))
        readiness.remember(draft)
        return draft.record

    launch = words.recorded(LAUNCH.authority)
    running = record.Record("web", launches=record.Launches(states=(record.Serving(launch=launch, since=0),)))
    seen = remember(running, {launch.id: reader.ask(store(word()))})
    ended = remember(seen.replacing(record.Launches()), {})
    assert ended.odin.by_launch == {}
    assert "replayed" in reader.ask(store(word(publisher_sequence=9)), last_sequence=ended.odin.highest).detail


def test_warming_tolerates_only_the_remark_on_the_incumbents_lease(reader):
    this = f"expected:{LAUNCH.expected.digest};activation:{LAUNCH.activation.digest}"
    known = presence.Disagreement(code="projected-write-lease", expected=this, observed=INCUMBENT.lease().digest)
    incumbent = words.recorded(INCUMBENT.authority, lease=INCUMBENT.lease())

    def verdict(*remarks, incumbent=incumbent):
        return reader.ask(store(word(**WARMING, disagreements=remarks)), incumbent=incumbent).verdict

    assert (verdict(), verdict(known)) == ("warming", "warming")
    assert (verdict(known, incumbent=None), verdict(REMARK), verdict(known, REMARK)) == ("unready",) * 3


def test_what_holds_a_launch_back_is_named(reader):
    proof = reader.ask(store(word(ready=False, disagreements=(REMARK,), dependencies=evidence(ready=False))))
    assert proof.verdict == "unready"
    assert proof.detail == "Odin says that it is active; write-lease: expected one, found another; db is not ready"


def test_an_unchanged_store_is_read_once_for_all_who_ask(reader, monkeypatch):
    paths, read = [], files.read
    monkeypatch.setattr(files, "read", lambda path: paths.append(path) or read(path))
    assert {reader.ask(store(word())).verdict, *(reader.ask().verdict for _ in range(10))} == {"ready"}
    assert paths.count(str(reader.store)) == 1
