"""The home's long-lived keys, created on first use."""

import functools
import hashlib
import os
import secrets
from dataclasses import dataclass
from pathlib import Path

from reconciler.actuate import disk
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.model import fragments
from reconciler.model.target import Target
from reconciler.observed import files
from reconciler.wire import codec, contract, identity, keys


@dataclass(frozen=True)
class Identity:
    key: keys.Key
    file: bytes
    created_ms: int


class Keys:
    def __init__(self, home: Home) -> None:
        self._home = home
        disk.directory(home.keys, 0o711)
        if not os.path.exists(home.challenge_guard):
            variable = "$http_" + fragments.CHALLENGE_HEADER.lower().replace("-", "_")
            guard = f'if ({variable} != "{secrets.token_hex(16)}") {{ return 404; }}\n'
            disk.write(home.challenge_guard, guard.encode(), 0o600, durable=True)

    @functools.cached_property
    def reconciler(self) -> keys.Key:
        """Its anchor is published beside it, for Odin."""
        own = self._own(keys.IDUNN, "reconciler")
        _require_anchor(keys.IDUNN, own, f"{self._home.keys}/reconciler-anchor.cc")
        return own.key

    def provider(self, target: Target) -> Identity:
        """The operator's identity if the binding names one, and otherwise the home's for this target."""
        named = target.identity
        if named.private_store and (named.signer_id or os.path.exists(named.private_store)):
            found = _read(named.private_store)
        else:
            found = self._own(keys.PROVIDER, f"target-{target.name}")
            if named.private_store:
                disk.directory(os.path.dirname(named.private_store))
                disk.write(named.private_store, found.file, 0o400, durable=True)
        if named.signer_id not in (None, found.key.id):
            raise Refusal(f"its identity is {found.key.id}, not its `expected_signer_identity_id`; correct that")
        if named.anchor_store:
            _require_anchor(keys.PROVIDER, found, named.anchor_store)
        return found

    def _own(self, profile: keys.Profile, name: str) -> Identity:
        """Only the seed is stored. An identity file is tied to a machine id, and a home may move."""
        path = f"{self._home.keys}/{name}.seed"
        if not os.path.exists(path):
            disk.write(path, secrets.token_bytes(32), 0o600, durable=True)
        return _enroll(profile, Path(path).read_bytes(), os.stat(path).st_mtime_ns // 1_000_000)


def _read(path: str) -> Identity:
    file = files.read(path)
    try:
        anchor = identity.read_anchor(keys.PROVIDER, identity.anchor_of(keys.PROVIDER, file))
        return Identity(identity.unlock(keys.PROVIDER, file, machine_id()), file, anchor.created_ms)
    except codec.WireError as error:
        raise Refusal(f"{path} is not a usable identity: {error}") from None


def _require_anchor(profile: keys.Profile, owner: Identity, path: str) -> None:
    if not os.path.exists(path):
        disk.directory(os.path.dirname(path))
        disk.write(path, identity.anchor_of(profile, owner.file), durable=True)
    try:
        trusted = identity.read_anchor(profile, files.read(path)).identity_id
    except codec.WireError as error:
        raise Refusal(f"{path} is not a usable trust anchor: {error}") from None
    if trusted != owner.key.id:
        raise Refusal(f"{path} is the anchor of {trusted}, not of the identity {owner.key.id}")


@functools.lru_cache(maxsize=64)
def _enroll(profile: keys.Profile, seed: bytes, created_ms: int) -> Identity:
    nonce = hashlib.sha256(b"enrollment" + seed).digest()
    file = identity.enroll(profile, seed=seed, nonce=nonce, machine_id=machine_id() or "none", created_ms=created_ms)
    return Identity(keys.Key(profile, seed), file, created_ms)


@functools.cache
def machine_id() -> str | None:
    found = (Path(path).read_text().strip() for path in contract.MACHINE_ID_FILES if os.access(path, os.R_OK))
    return next(filter(None, found), None)
