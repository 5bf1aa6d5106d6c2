"""A long-lived key's two files: the private identity, and the anchor that verifiers are given.

The private seed is masked with the machine id. That catches a file copied to another host. It is no
secrecy: the mask follows from the file itself, so whoever can read the file has the key.
"""

import hashlib
from typing import Annotated

from reconciler.wire import codec, container, keys, slots
from reconciler.wire.records import WireRecord

ASSURANCE = "os_installation_file_bound_cloneable_baseline"
PROTECTOR = "linux_file_mode_machine_id_binding"

# Idunn writes integer arrays here, and is preparing a move to bin.
_Bytes32 = Annotated[bytes, slots.Ints(or_bin=True), slots.sized(32)]


class PrivateIdentity(WireRecord):
    """A key's masked seed, with what binds it to one machine."""

    schema_version: str
    identity_id: slots.Id
    public_key: _Bytes32
    protected_private_seed: _Bytes32
    protector_kind: Annotated[str, slots.one_of(PROTECTOR)] = PROTECTOR
    protector_binding: str
    protector_version: Annotated[str, slots.one_of("v1")] = "v1"
    assurance: str = ASSURANCE
    created_at: slots.Time
    enrollment_nonce: _Bytes32


class Anchor(WireRecord):
    """The public half of an identity."""

    schema_version: str
    identity_id: slots.Id
    public_key: _Bytes32
    assurance: str
    identity_created_at: slots.Time
    source_identity_record_sha256: slots.Digest

    @property
    def created_ms(self) -> int:
        return codec.parse_time(self.identity_created_at)


def enroll(profile: keys.Profile, *, seed: bytes, nonce: bytes, machine_id: str, created_ms: int) -> bytes:
    """Return a new private identity file."""
    key = keys.Key(profile, seed)
    binding = _machine_binding(profile, machine_id)
    private = PrivateIdentity(
        schema_version=_schema(profile, "private"),
        identity_id=key.id,
        public_key=key.public,
        protected_private_seed=_mask(profile, binding, seed),
        protector_binding=binding,
        created_at=codec.format_time(created_ms),
        enrollment_nonce=nonce,
    )
    schema = private.schema_version
    return codec.dumps([[profile.file_key, schema, private.encode(), private.created_at, schema]])


def unlock(profile: keys.Profile, data: bytes, machine_id: str | None) -> keys.Key:
    """Return the key in a private identity file. None stands for a host with no machine id to compare."""
    private, _ = _read_private(profile, data)
    codec.require(
        machine_id is None or private.protector_binding == _machine_binding(profile, machine_id),
        f"the {profile.name} identity was made on another machine: the machine id differs",
    )
    key = keys.Key(profile, _mask(profile, private.protector_binding, private.protected_private_seed))
    codec.require(key.public == private.public_key, f"the {profile.name} identity's seed is damaged")
    return key


def anchor_of(profile: keys.Profile, private_file: bytes) -> bytes:
    """Return the anchor file that belongs to a private identity file."""
    private, source = _read_private(profile, private_file)
    schema = _schema(profile, "trust_anchor")
    anchor = Anchor(
        schema_version=schema,
        identity_id=private.identity_id,
        public_key=private.public_key,
        assurance=private.assurance,
        identity_created_at=private.created_at,
        source_identity_record_sha256=codec.digest(source),
    )
    envelope = container.Envelope(
        key=f"{profile.file_key}-public",
        type=schema,
        payload=anchor.encode(),
        stored_at=private.created_at,
        schema_id=schema,
    )
    return container.pack([envelope])


def read_anchor(profile: keys.Profile, data: bytes) -> Anchor:
    """Return the anchor in an anchor file, which must be for this role."""
    schema = _schema(profile, "trust_anchor")
    anchor = Anchor.decode(container.sole_payload(container.unpack(data), schema, schema))
    _require_consistent(profile, schema, anchor)
    return anchor


def _read_private(profile: keys.Profile, data: bytes) -> tuple[PrivateIdentity, bytes]:
    """Return the record in a private identity file, and its encoding there."""
    schema = _schema(profile, "private")
    match codec.loads(data, f"the {profile.name} identity"):
        case [[key, type_name, bytes(payload), str(), schema_id]]:
            codec.require(
                (key, type_name, schema_id) == (profile.file_key, schema, schema),
                f"the file holds {codec.brief(schema_id)} under {codec.brief(key)}, not {schema}",
            )
            private = PrivateIdentity.decode(payload)
            _require_consistent(profile, schema, private)
            return private, payload
    raise codec.WireError(f"the {profile.name} identity is not a private identity file")


def _require_consistent(profile: keys.Profile, schema: str, record: PrivateIdentity | Anchor) -> None:
    codec.require(record.schema_version == schema, f"the record's schema_version is not {schema}")
    codec.require(
        record.identity_id == keys.key_id(profile, record.public_key),
        f"the {profile.name} identity's id does not belong to its public key",
    )


def _schema(profile: keys.Profile, kind: str) -> str:
    codec.require(profile.file_schema, f"the {profile.name} key has no identity files")
    return f"{profile.file_schema}.{kind}.v1"


def _machine_binding(profile: keys.Profile, machine_id: str) -> str:
    """Return the text by which an identity names its machine."""
    machine = machine_id.strip()
    codec.require(machine, "the machine id is empty")
    return f"{profile.file_key}-v1:machine-id-sha256:{hashlib.sha256(machine.encode()).hexdigest()}"


def _mask(profile: keys.Profile, binding: str, seed: bytes) -> bytes:
    """Mask a seed, or unmask a masked one."""
    mask = hashlib.sha256(f"gamecult-linux-service-seed-v1\0{profile.file_key}-v1{binding}".encode()).digest()
    return bytes(seed_byte ^ mask_byte for seed_byte, mask_byte in zip(seed, mask, strict=True))
