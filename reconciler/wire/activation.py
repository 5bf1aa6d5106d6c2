"""The activation: the reconciler's signed word that one launch, with one new key, runs an Expected."""

import dataclasses
from typing import Annotated, Any

from reconciler.wire import codec, keys, slots
from reconciler.wire.expected import Expected
from reconciler.wire.records import WireRecord

_UNSIGNED: dict[str, object] = {"signature": b""}


class Activation(WireRecord):
    """Ties one launch and its key to an Expected, under the reconciler's signature."""

    TYPE = "idunn.runtime_activation"
    SCHEMA = "idunn.runtime_activation.v2"

    schema_version: str = SCHEMA
    expected_projection_sha256: slots.Digest
    runtime_id: slots.Id
    runtime_instance_id: slots.Digest
    activation_signer_identity_id: slots.Id
    activation_signer_public_key: Annotated[bytes, slots.sized(32)]
    issued_at_unix_millis: slots.Millis
    idunn_signer_identity_id: slots.Id
    signature_algorithm: slots.Algorithm = "ed25519"
    signature: slots.Signature

    def validate(self) -> None:
        codec.require(
            self.activation_signer_identity_id == keys.key_id(keys.ACTIVATION, self.activation_signer_public_key),
            "activation_signer_identity_id does not belong to activation_signer_public_key",
        )

    def verify(self, idunn_public: bytes) -> None:
        """Raise `WireError` unless the reconciler with this public key issued it."""
        codec.require(
            self.idunn_signer_identity_id == keys.key_id(keys.IDUNN, idunn_public),
            "the activation was issued by another reconciler",
        )
        keys.verify(keys.IDUNN, idunn_public, self.SCHEMA, self.encode_with(**_UNSIGNED), self.signature)


@dataclasses.dataclass(frozen=True)
class Authority:
    """Everything public about one launch: enough to judge what it signs."""

    expected: Expected
    activation: Activation
    provider_key: bytes

    def __post_init__(self) -> None:
        codec.require(
            self.activation.expected_projection_sha256 == self.expected.digest
            and self.activation.runtime_id == self.expected.runtime_id,
            "the activation was issued for another Expected",
        )
        codec.require(
            keys.key_id(keys.PROVIDER, self.provider_key) == self.expected.expected_signer_identity_id,
            "the provider key is not the one that Expected names",
        )

    def launch_slots(self) -> dict[str, Any]:
        """Return the slots by which both a presence and a lease name this launch."""
        return {
            "target": self.expected.target,
            "expected_projection_sha256": self.expected.digest,
            "plan_id": self.expected.plan_id,
            "incarnation_id": self.expected.incarnation_id,
            "sealed_release_id": self.expected.sealed_release_id,
            "activation_witness_sha256": self.activation.digest,
            "state_schema_generation": self.expected.state_schema_generation,
            "state_contract_sha256": self.expected.state_contract_sha256,
            "runtime_id": self.expected.runtime_id,
            "runtime_instance_id": self.activation.runtime_instance_id,
        }


def issue(
    expected: Expected, *, instance_id: str, launch_key: keys.Key, idunn_key: keys.Key, issued_ms: int
) -> Activation:
    """Sign the activation of a new launch. `instance_id` is unique to it, and has the form of a digest."""
    return Activation.signed(
        lambda payload: {"signature": idunn_key.sign(Activation.SCHEMA, payload)},
        _UNSIGNED,
        expected_projection_sha256=expected.digest,
        runtime_id=expected.runtime_id,
        runtime_instance_id=instance_id,
        activation_signer_identity_id=launch_key.id,
        activation_signer_public_key=launch_key.public,
        issued_at_unix_millis=issued_ms,
        idunn_signer_identity_id=idunn_key.id,
    )
