"""Loading a launch, owning health and adopting a lease."""

import dataclasses
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from reconciler import runtime
from reconciler.wire import challenge, container, contract
from tests.support import shared
from tests.wire import launches


def test_the_signer_starts_at_warming_and_then_says_what_the_app_reported(web):
    signer = web.signer()
    assert web.prove(signer.answer).state == "warming"
    for state in ("active", "degraded", "failed", "warming"):
        signer.report(state)
        signer.started()
        assert web.prove(signer.answer).state == signer.state == state
    with pytest.raises(ValueError, match="not 'ready'"):
        signer.report("ready")


def test_concurrent_answers_never_share_a_sequence(web):
    signer = web.signer()
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: web.prove(signer.answer).publisher_sequence, range(100)))) == 100


def test_capabilities_are_the_expected_minimums_until_the_app_says_otherwise(web):
    signer = web.signer()
    (api,) = web.prove(signer.answer).capabilities
    assert (api.capability, api.capacity) == ("web.api", 2)
    extra = runtime.Offer(capability="admin", schema="admin.v1", compatibility="v1", capacity=1)
    signer.capabilities = [api, extra]
    assert web.prove(signer.answer).capabilities == (extra, api)
    with pytest.raises(runtime.WireError, match="duplicates"):
        signer.capabilities = [api, api]
    signer.capabilities = [dataclasses.replace(api, capacity=1)]
    with pytest.raises(runtime.WireError, match="found capacity=1"):
        web.prove(signer.answer)


@pytest.mark.parametrize(
    ("bind", "host"),
    [("127.0.0.2:81", "127.0.0.2"), ("http://127.0.0.2:81", "127.0.0.2"), ("tcp://[::1]:81", "::1")],
)
def test_the_candidate_bind_is_read_in_either_form(web, bind, host):
    signer = web.signer(**{contract.CANDIDATE_BIND: bind, "PORT": "1"})
    assert (signer.host, signer.port) == (host, 81)


def test_by_hand_there_is_an_address_no_wait_and_nothing_to_prove():
    signer = runtime.Signer({"HOST": "127.0.0.2", "PORT": "81"})
    assert (signer.host, signer.port, signer.managed) == ("127.0.0.2", 81, False)
    assert signer.wait_for_lease() and signer.holds_lease
    assert runtime.Signer({}).port == 8000
    with pytest.raises(runtime.WireError, match="not started by a reconciler"):
        signer.answer(challenge.request("web", "nonce"))


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        (contract.BUNDLE, "/nonexistent", "expected.cc"),
        (contract.CANDIDATE_BIND, "localhost", "HOST:PORT"),
        (contract.CANDIDATE_BIND, "localhost:65536", "HOST:PORT"),
        (contract.WRITE_LEASE, "", "needs a write lease"),
        (contract.ACTIVATION_KEY_FILE, "", "LISTEN_FDNAMES"),
        (contract.ACTIVATION_KEY_FILE, "/dev/null", "32 bytes, not 0"),
    ],
)
def test_a_broken_contract_is_an_error_and_never_a_start_by_hand(stateful, variable, value, cause):
    with pytest.raises(runtime.LaunchError, match=cause):
        stateful.signer(**{variable: value})


def test_keys_that_are_not_this_launchs_are_refused(web):
    web.enroll(bytes(32))
    with pytest.raises(runtime.LaunchError, match="provider key is not the one"):
        web.signer()
    web.key.write_bytes(bytes(32))
    with pytest.raises(runtime.LaunchError, match="another launch's"):
        web.signer()


@pytest.fixture
def signer(stateful):
    signer = stateful.signer()
    signer.report("active")
    return signer


def test_a_lease_that_was_missing_for_many_challenges_is_adopted_again(stateful, signer):
    stateful.grant(stateful.prove(signer.answer))
    assert stateful.prove(signer.answer).state == "active"
    away = stateful.lease_path.rename(stateful.directory / "away")
    assert {stateful.prove(signer.answer).state for _ in range(300)} == {"warming"}
    assert not signer.holds_lease
    away.rename(stateful.lease_path)
    assert stateful.prove(signer.answer).write_lease_sha256 == stateful.lease.digest


def test_a_lease_for_another_launch_or_process_is_not_adopted(stateful, signer, caplog):
    warming = stateful.prove(signer.answer)
    restart = launches.Launch(2, port=stateful.port, **launches.STATEFUL)
    stateful.write_lease(container.single("web", restart.lease(warming.digest), 1))
    assert not signer.holds_lease and not caplog.text

    stateful.grant(stateful.prove(stateful.signer().answer))
    assert stateful.prove(signer.answer).state == "warming" and not signer.holds_lease
    assert caplog.text.count("must be one process") == 1

    stateful.grant(warming)
    assert signer.holds_lease


def test_an_unreadable_lease_is_not_held_and_the_log_says_why(stateful, signer, caplog):
    stateful.write_lease(b"")
    assert not signer.holds_lease and "MessagePack" in caplog.text
    stateful.lease_path.unlink()
    stateful.lease_path.mkdir()
    assert not signer.holds_lease and "cannot be read" in caplog.text


def test_an_app_may_fail_without_its_lease_and_keep_warming_with_it(stateful, signer):
    warming = stateful.prove(signer.answer)
    signer.report("failed")
    assert stateful.prove(signer.answer).state == "failed"
    signer.report("warming")
    stateful.grant(warming)
    assert stateful.prove(signer.answer).state == "warming" and signer.holds_lease


def test_waiting_for_the_lease_ends_with_the_grant_or_the_timeout(stateful, signer):
    assert not signer.wait_for_lease(0.01)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(signer.wait_for_lease, 60)
        stateful.grant(stateful.prove(signer.answer))
        assert waiting.result()


def test_it_signs_the_same_bytes_and_adopts_the_same_leases_as_the_typescript_runtime(tmp_path, monkeypatch):
    vectors = shared.path("vectors", "ts-runtime", "service")
    facts = json.loads((vectors / "vector.json").read_text())
    (tmp_path / "machine-id").write_text(facts["machine_id"] + "\n")
    monkeypatch.setattr(contract, "MACHINE_ID_FILES", [tmp_path / "absent", tmp_path / "machine-id"])
    environ = {
        contract.BUNDLE: str(vectors / "bundle"),
        contract.ACTIVATION_KEY_FILE: str(vectors / "activation.seed"),
        contract.PRESENCE_IDENTITY_FILE: str(vectors / "provider-identity.cc"),
        contract.WRITE_LEASE: str(tmp_path / "lease.cc"),
    }
    signer = runtime.Signer(environ)

    def holds(name):
        (tmp_path / "lease.cc").write_bytes((vectors / f"{name}.cc").read_bytes())
        return signer.holds_lease

    for exchange in facts["exchanges"]:
        message_id = exchange["message_id"]
        theirs = challenge.parse_response(bytes.fromhex(exchange["response_hex"]), "service", message_id)
        signer.report(exchange["state"])
        with monkeypatch.context() as clocks:
            clocks.setattr(time, "time_ns", lambda ms=theirs.observed_at_unix_millis: ms * 1_000_000)
            clocks.setattr(time, "monotonic_ns", lambda: 0)
            answer = signer.answer(bytes.fromhex(exchange["request_hex"]))
        assert challenge.parse_response(answer, "service", message_id).digest == exchange["presence_digest"]
        assert not any(map(holds, ["lease-other-target", "lease-other-warming", "lease-revoked"]))
        assert holds("lease")

    (tmp_path / "machine-id").write_text("another host")
    with pytest.raises(runtime.LaunchError, match="another machine"):
        runtime.Signer(environ)
