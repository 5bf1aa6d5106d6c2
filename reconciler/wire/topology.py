"""What goes to and from Odin: the projected anchor, a published presence, and Odin's correlation."""

import operator
from typing import Annotated, Any

from reconciler.wire import activation, challenge, codec, expected, keys, presence, slots
from reconciler.wire.records import WireRecord

PUBLICATION = "cultnet.document_put_raw.v0"

_UNSIGNED: dict[str, object] = {"signature": b""}


def incarnation_key(wanted: expected.Expected) -> str:
    """Return the key under which the projection has the records of one Expected."""
    return f"{wanted.target}@{wanted.digest}"


def anchor_key(target: str) -> str:
    """Return the key under which the projection has a target's anchor."""
    return f"root/{target}/runtime-presence"


def publication(signed: presence.Presence) -> bytes:
    """Return the message by which an app hands Odin a presence."""
    document = challenge.document(signed) | {
        "sourceRole": "runtime-presence-health-publisher",
        "tags": ["cultnet.transport.rudp.v0", "runtime-presence"],
    }
    message_id = f"runtime-presence:{signed.target}:{signed.runtime_instance_id}:{signed.publisher_sequence}"
    return codec.dumps({"schemaVersion": PUBLICATION, "messageId": message_id, "document": document})


def published(message: dict[str, Any]) -> presence.Presence:
    """Return the presence in a publication. Nothing about it is proved yet."""
    match message.get("document"):
        case {"schemaId": presence.Presence.SCHEMA, "payload": bytes(payload)}:
            return presence.Presence.decode(payload)
    raise codec.WireError("the publication holds no presence")


class ProjectedAnchor(WireRecord):
    """Tells Odin which key a target's presences are signed with."""

    TYPE = "gamecult.service_trust_anchor"
    SCHEMA = "gamecult.service_trust_anchor.v1"

    schema_version: str = SCHEMA
    trust_anchor_id: slots.Id
    service_id: slots.Id
    runtime_id: slots.Id
    signer_identity_id: slots.Id
    signer_public_key: Annotated[bytes, slots.sized(32), slots.Ints(or_bin=True)]
    signature_algorithm: slots.Algorithm = "ed25519"
    signing_purpose: slots.Id = presence.Presence.SCHEMA
    signed_schema: slots.Id = presence.Presence.SCHEMA
    binding_authority: slots.Id = "root"
    bound_at_unix_millis: slots.Millis
    expires_at_unix_millis: slots.Millis | None = None
    private_state_exposed: bool = False


class Evidence(WireRecord):
    """Odin's word on one dependency."""

    kind: Annotated[str, slots.one_of(*expected.KINDS)]
    capability: slots.Id
    schema: slots.Id
    compatibility: slots.Id
    provider_id: slots.Id | None
    provider_authority: slots.Id | None
    provider_expected_projection_sha256: slots.Digest | None
    provider_endpoint: slots.Endpoint | None
    observed_capacity: slots.Capacity | None
    provider_evidence_sha256: slots.Digest | None
    ready: bool

    def validate(self) -> None:
        seen = (self.observed_capacity, self.provider_evidence_sha256)
        codec.require(self.provider_id or not any(seen), "a dependency with no provider can have no evidence")
        codec.require(all(seen) or not self.ready, "a ready dependency needs a capacity and an evidence digest")

    @property
    def holds_back(self) -> bool:
        """Whether this dependency keeps the app from being ready."""
        return not self.ready and self.kind not in ("optional", expected.EXTERNAL)


SHARED_SLOTS = (
    "kind",
    "capability",
    "schema",
    "compatibility",
    "provider_id",
    "provider_authority",
    "provider_expected_projection_sha256",
    "provider_endpoint",
)
"""What evidence repeats from the dependency that it is about."""


class Correlation(WireRecord):
    """Odin's signed word on how what it has heard from a launch fits what the reconciler expects."""

    TYPE = "odin.runtime_topology_correlation"
    SCHEMA = "odin.runtime_topology_correlation.v2"

    schema_version: str = SCHEMA
    target: slots.Id
    expected_projection_sha256: slots.Digest
    is_expected: bool = True
    current_activation_sha256: slots.Digest | None
    signed_presence_sha256: slots.Digest | None
    observed_presence_state: presence.State | None
    observed_presence_publisher_sequence: slots.Positive | None
    observed_write_lease_sha256: slots.Digest | None
    observed_capabilities: Annotated[tuple[presence.Offer, ...], expected.SORTED]
    runtime_id: slots.Id
    runtime_instance_id: slots.Digest | None
    present: bool
    ready: bool
    dependencies: Annotated[tuple[Evidence, ...], expected.SORTED]
    disagreements: Annotated[tuple[presence.Disagreement, ...], slots.ascending(operator.attrgetter("code"), "code")]
    signer_identity_id: slots.Id
    publisher_sequence: slots.Positive
    observed_at_unix_millis: slots.Millis
    signature_algorithm: slots.Algorithm = "ed25519"
    signature: slots.Signature

    def validate(self) -> None:
        codec.require(self.is_expected, "a correlation is always of something expected")
        self._validate_presence()
        self._validate_launch()
        is_sound = (
            self.present
            and self.observed_presence_state == "active"
            and not self.disagreements
            and not any(dependency.holds_back for dependency in self.dependencies)
        )
        codec.require(is_sound or not self.ready, "`ready` does not fit what it saw")

    def _validate_presence(self) -> None:
        """Require that it tells all of a presence, or nothing of one."""
        state, lease = self.observed_presence_state, self.observed_write_lease_sha256
        essentials = (self.signed_presence_sha256, state, self.observed_presence_publisher_sequence)
        tells_anything = any((*essentials, lease, self.observed_capabilities))
        codec.require(all(essentials) or not tells_anything, "its presence is half there")
        codec.require(state != "warming" or not lease, "a warming app cannot name a write lease")

    def _validate_launch(self) -> None:
        """Require that what it concludes fits the two halves of a launch: its activation and its presence."""
        halves = (self.current_activation_sha256, self.signed_presence_sha256)
        codec.require(bool(self.runtime_instance_id) == any(halves), "its instance id does not fit what it saw")
        codec.require(self.present == all(halves), "`present` does not fit what it saw")
        if any(halves) and not all(halves):
            codec.require(self.disagreements, "half a launch needs a disagreement")


def sign(key: keys.Key, **values: Any) -> Correlation:
    """Return a correlation with these slots, signed with Odin's key."""
    return Correlation.signed(
        lambda payload: {"signature": key.sign(Correlation.SCHEMA, payload)},
        _UNSIGNED,
        signer_identity_id=key.id,
        **values,
    )


def authenticate(correlation: Correlation, odin_public: bytes, *, now_ms: int) -> None:
    """Raise `WireError` unless Odin signed it lately. A dead publisher's last record still says ready."""
    odin_id = keys.key_id(keys.ODIN, odin_public)
    codec.require(correlation.signer_identity_id == odin_id, "it is signed with another key")
    keys.verify(keys.ODIN, odin_public, Correlation.SCHEMA, correlation.encode_with(**_UNSIGNED), correlation.signature)
    age = now_ms - correlation.observed_at_unix_millis
    codec.require(age <= presence.MAX_AGE_MS, f"it is stale, at {age // 1000} s old")
    codec.require(-age <= presence.MAX_SKEW_MS, f"it is dated {-age} ms in the future")


def require_about(correlation: Correlation, authority: activation.Authority, *, lease_digest: str | None) -> None:
    """Raise `WireError` unless it describes this very launch, as the reconciler issued it."""
    wanted, launch = authority.expected, authority.activation
    codec.require(
        correlation.target == wanted.target
        and correlation.expected_projection_sha256 == wanted.digest
        and correlation.runtime_id == wanted.runtime_id,
        "it is about another incarnation",
    )
    codec.require(
        correlation.current_activation_sha256 == launch.digest
        and correlation.runtime_instance_id == launch.runtime_instance_id,
        "it is about another launch, or none",
    )
    _require_same_dependencies(correlation, wanted)
    if correlation.present:
        for shortfall in presence.shortfalls(wanted, correlation.observed_capabilities):
            codec.require(shortfall in correlation.disagreements, "it passes over a missing capability")
    lease = correlation.observed_write_lease_sha256
    codec.require(lease in (None, lease_digest), "it names another write lease")
    if correlation.ready and wanted.write_lease_required:
        codec.require(lease, "it calls the app ready without its lease")


def is_warming(correlation: Correlation, authority: activation.Authority, *, incumbent_lease: str | None) -> bool:
    """Whether Odin sees this launch warming, with nothing wrong but the incumbent's lease.

    A stateful candidate warms while that lease is still projected, and Odin remarks on it.
    """
    launch = f"expected:{authority.expected.digest};activation:{authority.activation.digest}"
    remarks = [(remark.code, remark.expected, remark.observed) for remark in correlation.disagreements]
    is_tolerable = remarks in ([], [("projected-write-lease", launch, incumbent_lease)])
    return correlation.present and correlation.observed_presence_state == "warming" and is_tolerable


def _require_same_dependencies(correlation: Correlation, wanted: expected.Expected) -> None:
    """Raise `WireError` unless its evidence is about the launch's dependencies, and respects their minimums."""
    shared_slots = operator.attrgetter(*SHARED_SLOTS)
    said = [shared_slots(evidence) for evidence in correlation.dependencies]
    meant = [shared_slots(dependency) for dependency in wanted.dependencies]
    codec.require(said == meant, "it lists other dependencies")
    for evidence, dependency in zip(correlation.dependencies, wanted.dependencies, strict=True):
        is_enough = (evidence.observed_capacity or 0) >= dependency.minimum_capacity
        codec.require(is_enough or not evidence.ready, f"it calls {dependency.capability} ready below its minimum")
