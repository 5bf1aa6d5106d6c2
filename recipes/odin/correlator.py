"""Sets what the reconciler projects against what the apps publish, and signs the result."""

from typing import Any, NamedTuple

from reconciler.wire import activation, codec, container, expected, keys, lease, presence, topology

KINDS = {kind.TYPE: kind for kind in (expected.Expected, activation.Activation, lease.Lease, topology.ProjectedAnchor)}


class Incarnation(NamedTuple):
    wanted: expected.Expected
    launch: activation.Authority | None
    granted: lease.Lease | None


class Correlator:
    def __init__(self, key: keys.Key, reconciler_key: bytes) -> None:
        self._key, self._reconciler_key = key, reconciler_key
        self._projection = b""
        self._incarnations: dict[str, Incarnation] = {}
        self._presences: dict[str, presence.Presence] = {}
        self._signed: dict[str, tuple[dict[str, Any], container.Envelope]] = {}
        self._store: bytes | None = None
        self._sequence = 0

    def project(self, data: bytes) -> None:
        if data == self._projection:
            return
        self._projection, self._store = data, None
        try:
            found: dict[Any, Any] = {
                (KINDS[each.type], each.key): KINDS[each.type].decode(each.payload)
                for each in container.unpack(data)
                if each.type in KINDS
            }
            self._incarnations = {
                key: Incarnation(wanted, self._launch(found, key, wanted), found.get((lease.Lease, key)))
                for (kind, key), wanted in found.items()
                if kind is expected.Expected
            }
        except codec.WireError as error:
            print(f"ignoring the projection: {error}")
            self._incarnations = {}

    def hear(self, signed: presence.Presence, now_ms: int) -> bool:
        """Whether it is the newest presence of a projected launch."""
        key = f"{signed.target}@{signed.expected_projection_sha256}"
        launch = self._incarnations[key].launch if key in self._incarnations else None
        if launch is None:
            return False
        try:
            presence.authenticate(signed, launch, now_ms=now_ms)
        except codec.WireError as error:
            print(f"ignoring a presence of {signed.target}: {error}")
            return False
        last = self._presences.get(key)
        if last and self._current(key, last, now_ms) and last.publisher_sequence >= signed.publisher_sequence:
            return False
        self._presences[key], self._store = signed, None
        return True

    def store(self, now_ms: int, *, restamp: bool = False) -> bytes:
        if self._store is None or restamp:
            self._presences = {key: each for key, each in self._presences.items() if self._current(key, each, now_ms)}
            earlier, self._signed = self._signed, {}
            for key, incarnation in self._incarnations.items():
                facts = self._facts(incarnation, self._presences.get(key))
                same = key in earlier and earlier[key][0] == facts and not restamp
                self._signed[key] = earlier[key] if same else (facts, self._sign(key, facts, now_ms))
            self._store = container.pack(envelope for _, envelope in self._signed.values())
        return self._store

    def _launch(self, found: dict[Any, Any], key: str, wanted: expected.Expected) -> activation.Authority | None:
        issued = found.get((activation.Activation, key))
        anchor = found.get((topology.ProjectedAnchor, topology.anchor_key(wanted.target)))
        if not (issued and anchor):
            return None
        issued.verify(self._reconciler_key)
        return activation.Authority(wanted, issued, anchor.signer_public_key)

    def _current(self, key: str, signed: presence.Presence, now_ms: int) -> bool:
        launch = self._incarnations[key].launch if key in self._incarnations else None
        fresh = now_ms - signed.observed_at_unix_millis <= presence.MAX_AGE_MS
        return fresh and launch is not None and launch.activation.digest == signed.activation_witness_sha256

    def _facts(self, incarnation: Incarnation, signed: presence.Presence | None) -> dict[str, Any]:
        wanted, launch, _ = incarnation
        remarks = tuple(sorted(self._remarks(incarnation, signed), key=lambda remark: remark.code))
        needs = tuple(map(self._evidence, wanted.dependencies))
        active = signed is not None and signed.state == "active"
        return {
            "target": wanted.target,
            "expected_projection_sha256": wanted.digest,
            "current_activation_sha256": launch and launch.activation.digest,
            "signed_presence_sha256": signed and signed.digest,
            "observed_presence_state": signed and signed.state,
            "observed_presence_publisher_sequence": signed and signed.publisher_sequence,
            "observed_write_lease_sha256": signed and signed.write_lease_sha256,
            "observed_capabilities": signed.capabilities if signed else (),
            "runtime_id": wanted.runtime_id,
            "runtime_instance_id": launch and launch.activation.runtime_instance_id,
            "present": signed is not None,
            "ready": active and not remarks and not any(each.holds_back for each in needs),
            "dependencies": needs,
            "disagreements": remarks,
        }

    def _remarks(self, incarnation: Incarnation, signed: presence.Presence | None) -> list[presence.Disagreement]:
        wanted, launch, granted = incarnation
        if launch is None:
            return []
        this = f"expected:{wanted.digest};activation:{launch.activation.digest}"
        if signed is None:
            return [presence.Disagreement(code="signed-presence-missing", expected=this, observed=None)]
        found = list(presence.disagreements(signed, launch))
        leases = [each.granted for each in self._incarnations.values() if each.wanted.target == wanted.target]
        if other := next((each for each in leases if each and each is not granted), None):
            found.append(presence.Disagreement(code="projected-write-lease", expected=this, observed=other.digest))
        due, named = granted.digest if granted else "none", signed.write_lease_sha256
        if wanted.write_lease_required and signed.state != "warming" and named != due:
            found.append(presence.Disagreement(code="write-lease", expected=due, observed=named))
        return found

    def _evidence(self, dependency: expected.Dependency) -> topology.Evidence:
        capacity, digest = max(
            (
                (offer.capacity, signed.digest)
                for signed in self._presences.values()
                if signed.target == dependency.provider_id and signed.state == "active"
                for offer in signed.capabilities
                if expected.contract_of(offer) == expected.contract_of(dependency)
            ),
            default=(None, None),
        )
        return topology.Evidence(
            **{slot: getattr(dependency, slot) for slot in topology.SHARED_SLOTS},
            observed_capacity=capacity,
            provider_evidence_sha256=digest,
            ready=(capacity or 0) >= dependency.minimum_capacity,
        )

    def _sign(self, key: str, facts: dict[str, Any], now_ms: int) -> container.Envelope:
        # A real Odin stores its count. Starting from the clock also keeps it rising across restarts.
        self._sequence = max(self._sequence + 1, now_ms * 1000)
        signed = topology.sign(self._key, **facts, publisher_sequence=self._sequence, observed_at_unix_millis=now_ms)
        return container.wrap(key, signed, now_ms)
