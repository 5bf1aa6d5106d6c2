"""What goes to and from Odin: the projected anchor, a published presence, and Odin's correlation."""

from typing import Annotated, Any

from reconciler.wire import activation, challenge, codec, expected, keys, presence

PUBLICATION = "cultnet.document_put_raw.v0"

_UNSIGNED: dict[str, object] = {"signature": b""}


def incarnation_key(wanted: expected.Expected) -> str:
    return f"{wanted.target}@{wanted.digest}"


def anchor_key(target: str) -> str:
    return f"root/{target}/runtime-presence"


def publication(signed: presence.Presence) -> bytes:
    """The message by which an app hands Odin a presence."""
    document = challenge.document(signed) | {
        "sourceRole": "runtime-presence-health-publisher",
        "tags": ["cultnet.transport.rudp.v0", "runtime-presence"],
    }
    message_id = f"runtime-presence:{signed.target}:{signed.runtime_instance_id}:{signed.publisher_sequence}"
    return codec.dumps({"schemaVersion": PUBLICATION, "messageId": message_id, "document": document})


def published(message: dict[str, Any]) -> presence.Presence:
    """The presence in a publication. Nothing about it is proved yet."""
    match message.get("document"):
        case {"schemaId": presence.Presence.SCHEMA, "payload": bytes(payload)}:
            return presence.Presence.decode(payload)
    raise codec.WireError("the publication holds no presence")


class ProjectedAnchor(codec.WireRecord):
    TYPE = "gamecult.service_trust_anchor"
    SCHEMA = "gamecult.service_trust_anchor.v1"

    schema_version: str = SCHEMA
    trust_anchor_id: codec.Id
    service_id: codec.Id
    runtime_id: codec.Id
    signer_identity_id: codec.Id
    signer_public_key: Annotated[bytes, codec.sized(32), codec.Ints(or_bin=True)]
    signature_algorithm: codec.Algorithm = "ed25519"
    signing_purpose: codec.Id = presence.Presence.SCHEMA
    signed_schema: codec.Id = presence.Presence.SCHEMA
    binding_authority: codec.Id = "root"
    bound_at_unix_millis: codec.Millis
    expires_at_unix_millis: codec.Millis | None = None
    private_state_exposed: bool = False


class Evidence(codec.WireRecord):
    """Odin's word on one dependency."""

    kind: Annotated[str, codec.one_of(*expected.KINDS)]
    capability: codec.Id
    schema: codec.Id
    compatibility: codec.Id
    provider_id: codec.Id | None
    provider_authority: codec.Id | None
    provider_expected_projection_sha256: codec.Digest | None
    provider_endpoint: codec.Endpoint | None
    observed_capacity: codec.Capacity | None
    provider_evidence_sha256: codec.Digest | None
    ready: bool

    def validate(self) -> None:
        seen = (self.observed_capacity, self.provider_evidence_sha256)
        codec.require(self.provider_id or not any(seen), "a dependency with no provider can have no evidence")
        codec.require(all(seen) or not self.ready, "a ready dependency needs a capacity and an evidence digest")

    @property
    def holds_back(self) -> bool:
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


class Correlation(codec.WireRecord):
    TYPE = "odin.runtime_topology_correlation"
    SCHEMA = "odin.runtime_topology_correlation.v2"

    schema_version: str = SCHEMA
    target: codec.Id
    expected_projection_sha256: codec.Digest
    is_expected: bool = True
    current_activation_sha256: codec.Digest | None
    signed_presence_sha256: codec.Digest | None
    observed_presence_state: presence.State | None
    observed_presence_publisher_sequence: codec.Positive | None
    observed_write_lease_sha256: codec.Digest | None
    observed_capabilities: Annotated[tuple[presence.Offer, ...], expected.SORTED]
    runtime_id: codec.Id
    runtime_instance_id: codec.Digest | None
    present: bool
    ready: bool
    dependencies: Annotated[tuple[Evidence, ...], expected.SORTED]
    disagreements: Annotated[tuple[presence.Disagreement, ...], codec.ascending(lambda each: each.code, "code")]
    signer_identity_id: codec.Id
    publisher_sequence: codec.Positive
    observed_at_unix_millis: codec.Millis
    signature_algorithm: codec.Algorithm = "ed25519"
    signature: codec.Signature

    def validate(self) -> None:
        state, lease = self.observed_presence_state, self.observed_write_lease_sha256
        seen = (self.signed_presence_sha256, state, self.observed_presence_publisher_sequence)
        halves = (self.current_activation_sha256, self.signed_presence_sha256)
        codec.require(self.is_expected, "a correlation is always of something expected")
        codec.require(all(seen) or not any((*seen, lease, self.observed_capabilities)), "its presence is half there")
        codec.require(state != "warming" or not lease, "a warming app cannot name a write lease")
        codec.require(bool(self.runtime_instance_id) == any(halves), "its instance id does not fit what it saw")
        codec.require(self.present == all(halves), "`present` does not fit what it saw")
        codec.require(all(halves) or not any(halves) or self.disagreements, "half a launch needs a disagreement")
        sound = self.present and state == "active" and not self.disagreements
        sound &= not any(each.holds_back for each in self.dependencies)
        codec.require(sound or not self.ready, "`ready` does not fit what it saw")


def sign(key: keys.Key, **slots: Any) -> Correlation:
    return Correlation.signed(
        lambda payload: {"signature": key.sign(Correlation.SCHEMA, payload)},
        _UNSIGNED,
        signer_identity_id=key.id,
        **slots,
    )


def authenticate(found: Correlation, odin_public: bytes, *, now_ms: int) -> None:
    """Raises `WireError` unless Odin signed it lately. A dead publisher's last record still says ready."""
    codec.require(found.signer_identity_id == keys.key_id(keys.ODIN, odin_public), "it is signed with another key")
    keys.verify(keys.ODIN, odin_public, Correlation.SCHEMA, found.encode_with(**_UNSIGNED), found.signature)
    age = now_ms - found.observed_at_unix_millis
    codec.require(age <= presence.MAX_AGE_MS, f"it is stale, at {age // 1000} s old")
    codec.require(-age <= presence.MAX_SKEW_MS, f"it is dated {-age} ms in the future")


def require_about(found: Correlation, authority: activation.Authority, *, lease_digest: str | None) -> None:
    """Raises `WireError` unless it describes this very launch, as the reconciler issued it."""
    wanted, launch = authority.expected, authority.activation
    named = (found.target, found.expected_projection_sha256, found.runtime_id)
    codec.require(named == (wanted.target, wanted.digest, wanted.runtime_id), "it is about another incarnation")
    launched = (found.current_activation_sha256, found.runtime_instance_id)
    codec.require(launched == (launch.digest, launch.runtime_instance_id), "it is about another launch, or none")
    said, meant = (
        [[getattr(each, slot) for slot in SHARED_SLOTS] for each in side.dependencies] for side in (found, wanted)
    )
    codec.require(said == meant, "it lists other dependencies")
    for evidence, dependency in zip(found.dependencies, wanted.dependencies, strict=True):
        enough = (evidence.observed_capacity or 0) >= dependency.minimum_capacity
        codec.require(enough or not evidence.ready, f"it calls {dependency.capability} ready below its minimum")
    short = presence.shortfalls(wanted, found.observed_capabilities) if found.present else []
    codec.require(all(each in found.disagreements for each in short), "it passes over a missing capability")
    codec.require(found.observed_write_lease_sha256 in (None, lease_digest), "it names another write lease")
    leased = found.observed_write_lease_sha256 or not wanted.write_lease_required
    codec.require(leased or not found.ready, "it calls the app ready without its lease")


def is_warming(found: Correlation, authority: activation.Authority, *, incumbent_lease: str | None) -> bool:
    """A stateful candidate warms while the incumbent's lease is still projected, and Odin remarks on that."""
    launch = f"expected:{authority.expected.digest};activation:{authority.activation.digest}"
    remarks = [(each.code, each.expected, each.observed) for each in found.disagreements]
    tolerable = remarks in ([], [("projected-write-lease", launch, incumbent_lease)])
    return found.present and found.observed_presence_state == "warming" and tolerable
