"""Ed25519 keys. Each role has its own domains, so no signature or id can stand in for another role's."""

import hashlib
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ed25519

from reconciler.wire import codec

SEED_BYTES = 32


class Profile(NamedTuple):
    """A role. The last two name its identity files; a launch key has none."""

    name: str
    id_domain: str
    signature_domain: str
    file_key: str = ""
    file_schema: str = ""


PROVIDER = Profile(
    "provider",
    "gamecult.provider-health.identity.v1",
    "gamecult.provider-health.signature.v1",
    "gamecult-provider-health-identity",
    "gamecult.provider_health_identity",
)
ACTIVATION = Profile("activation", "idunn.runtime-activation.id.v1", "idunn.runtime-activation.signature.v1")
IDUNN = Profile(
    "idunn",
    "idunn.service-identity.id.v1",
    "idunn.service-identity.signature.v1",
    "idunn-service-identity",
    "idunn.service_identity",
)
ODIN = Profile(
    "odin",
    "odin.topology-identity.id.v1",
    "odin.topology-identity.signature.v1",
    "odin-topology-identity",
    "odin.topology_identity",
)
OPERATOR = Profile(
    "operator",
    "idunn.deployment-brake-operator.id.v1",
    "idunn.deployment-brake-operator.signature.v1",
    "idunn-deployment-brake-operator",
    "idunn.deployment_brake_operator",
)


class Key:
    def __init__(self, profile: Profile, seed: bytes) -> None:
        codec.require(len(seed) == SEED_BYTES, f"the {profile.name} key must be {SEED_BYTES} bytes, not {len(seed)}")
        self._private = ed25519.Ed25519PrivateKey.from_private_bytes(seed)
        self.profile = profile
        self.public = self._private.public_key().public_bytes_raw()
        self.id = key_id(profile, self.public)

    def sign(self, purpose: str, payload: bytes) -> bytes:
        return self._private.sign(_message(self.profile, purpose, payload))


def key_id(profile: Profile, public: bytes) -> str:
    return hashlib.sha256(profile.id_domain.encode() + b"\0" + public).hexdigest()


def verify(profile: Profile, public: bytes, purpose: str, payload: bytes, signature: bytes) -> None:
    """Raises `WireError` unless the signature holds."""
    try:
        key = ed25519.Ed25519PublicKey.from_public_bytes(public)
        key.verify(signature, _message(profile, purpose, payload))
    except (InvalidSignature, ValueError):
        raise codec.WireError(
            f"the {profile.name} signature does not verify: made with another key, or the record was altered"
        ) from None


def _message(profile: Profile, purpose: str, payload: bytes) -> bytes:
    framed = (len(part).to_bytes(8) + part for part in (purpose.encode(), payload))
    return profile.signature_domain.encode() + b"\0" + b"".join(framed)
