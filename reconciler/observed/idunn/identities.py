"""Reads an operator's identity file, and the trust anchor that must match it."""

import functools
from dataclasses import dataclass

from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.linux import files
from reconciler.runtime import machine
from reconciler.wire import codec, identity, keys


@dataclass(frozen=True)
class UnlockedIdentity:
    """A long-lived key, with the content of the identity file that holds it."""

    key: keys.Key
    file: bytes
    created_ms: int


def read(path: str) -> UnlockedIdentity:
    """Read a provider's identity file. Refuse one that is damaged, or was made on another machine."""
    file = files.read(path)
    try:
        anchor = identity.read_anchor(keys.PROVIDER, identity.anchor_of(keys.PROVIDER, file))
        return UnlockedIdentity(identity.unlock(keys.PROVIDER, file, machine_id()), file, anchor.created_ms)
    except codec.WireError as error:
        raise Refusal(f"{path} is not a usable identity: {error}") from None


def require_signer(identity_id: str, expected: str | None) -> None:
    """Refuse an identity other than the one that the binding expects, if it expects one."""
    if expected not in (None, identity_id):
        raise Refusal(f"its identity is {identity_id}, not its `expected_signer_identity_id`; correct that")


def require_anchored(identity_id: str, anchor_path: str) -> None:
    """Refuse a provider's identity unless the trust anchor at this path is its own."""
    try:
        trusted = identity.read_anchor(keys.PROVIDER, files.read(anchor_path)).identity_id
    except codec.WireError as error:
        raise Refusal(f"{anchor_path} is not a usable trust anchor: {error}") from None
    if trusted != identity_id:
        raise Refusal(f"{anchor_path} is the anchor of {trusted}, not of the identity {identity_id}")


def seed_name(target_name: str) -> str:
    """Return the name of the seed from which the home makes a target's identity, if its binding names none."""
    return f"target-{target_name}"


def seed_path(home: Home, name: str) -> str:
    return f"{home.keys}/{name}.seed"


@functools.cache
def machine_id() -> str | None:
    """Return the first of the host's machine ids that is not empty."""
    return next(filter(None, machine.ids()), None)
