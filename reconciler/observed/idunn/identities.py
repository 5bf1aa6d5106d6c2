"""Reading an operator's identity file, and the trust anchor that must match it."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

from reconciler.errors import Refusal
from reconciler.linux import files
from reconciler.wire import codec, contract, identity, keys


@dataclass(frozen=True)
class Identity:
    key: keys.Key
    file: bytes
    created_ms: int


def read(path: str) -> Identity:
    file = files.read(path)
    try:
        anchor = identity.read_anchor(keys.PROVIDER, identity.anchor_of(keys.PROVIDER, file))
        return Identity(identity.unlock(keys.PROVIDER, file, machine_id()), file, anchor.created_ms)
    except codec.WireError as error:
        raise Refusal(f"{path} is not a usable identity: {error}") from None


def require_signer(identity_id: str, expected: str | None) -> None:
    if expected not in (None, identity_id):
        raise Refusal(f"its identity is {identity_id}, not its `expected_signer_identity_id`; correct that")


def require_anchored(profile: keys.Profile, identity_id: str, path: str) -> None:
    try:
        trusted = identity.read_anchor(profile, files.read(path)).identity_id
    except codec.WireError as error:
        raise Refusal(f"{path} is not a usable trust anchor: {error}") from None
    if trusted != identity_id:
        raise Refusal(f"{path} is the anchor of {trusted}, not of the identity {identity_id}")


@functools.cache
def machine_id() -> str | None:
    found = (Path(path).read_text().strip() for path in contract.MACHINE_ID_FILES if os.access(path, os.R_OK))
    return next(filter(None, found), None)
