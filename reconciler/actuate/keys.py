"""The home's long-lived keys, created on first use."""

import functools
import hashlib
import os
import secrets
from dataclasses import dataclass
from pathlib import Path

from reconciler.actuate import disk
from reconciler.home import Home
from reconciler.model import fragments
from reconciler.model.target import Target
from reconciler.wire import contract, identity, keys


@dataclass(frozen=True)
class Identity:
    key: keys.Key
    file: bytes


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
        return self._own(keys.IDUNN, "reconciler").key

    def provider(self, target: Target) -> Identity:
        return self._own(keys.PROVIDER, f"target-{target.name}")

    def _own(self, profile: keys.Profile, name: str) -> Identity:
        """Only the seed is stored. An identity file is tied to a machine id, and a home may move."""
        path = f"{self._home.keys}/{name}.seed"
        if not os.path.exists(path):
            disk.write(path, secrets.token_bytes(32), 0o600, durable=True)
        return _enroll(profile, Path(path).read_bytes(), os.stat(path).st_mtime_ns // 1_000_000)


@functools.lru_cache(maxsize=64)
def _enroll(profile: keys.Profile, seed: bytes, created_ms: int) -> Identity:
    nonce = hashlib.sha256(b"enrollment" + seed).digest()
    file = identity.enroll(profile, seed=seed, nonce=nonce, machine_id=machine_id() or "none", created_ms=created_ms)
    return Identity(keys.Key(profile, seed), file)


@functools.cache
def machine_id() -> str | None:
    found = (Path(path).read_text().strip() for path in contract.MACHINE_ID_FILES if os.access(path, os.R_OK))
    return next(filter(None, found), None)
