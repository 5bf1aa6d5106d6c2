"""The home's long-lived keys, created on first use and repaired when they are damaged."""

import functools
import hashlib
import os
import secrets
import stat
import threading
import time

from reconciler.home import Home
from reconciler.linux import disk, files
from reconciler.model.target import Target
from reconciler.nginx import fragments
from reconciler.observed import guards
from reconciler.observed.idunn import identities
from reconciler.observed.idunn.identities import Identity
from reconciler.wire import identity, keys

SEED_BYTES = 32


class Keys:
    """It remembers what it has read or made, so a file that is lost while the loop runs returns unchanged."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._lock = threading.RLock()  # Launches are prepared in threads.
        self._seeds: dict[str, tuple[bytes, int]] = {}
        self._mend_directory()
        self._secret = guards.recover_secret(home) or secrets.token_hex(16)
        self.repair()

    def repair(self) -> None:
        """Put back what is missing or damaged, and make private again what should be."""
        with self._lock:
            self._mend_guard()
            present = {name.removesuffix(".seed") for name in os.listdir(self._home.keys) if name.endswith(".seed")}
            for name in present | self._seeds.keys():
                self._seed(name)
            if "reconciler" in self._seeds:
                self._reconciler()

    @property
    def reconciler(self) -> keys.Key:
        return self._reconciler().key

    def provider(self, target: Target) -> Identity:
        """The operator's identity if the binding names one, and otherwise the home's for this target."""
        named = target.identity
        if named.private_store and (named.signer_id or os.path.exists(named.private_store)):
            found = identities.read(named.private_store)
        else:
            found = self._own(keys.PROVIDER, f"target-{target.name}")
            if named.private_store:
                disk.directory(os.path.dirname(named.private_store))
                disk.write(named.private_store, found.file, 0o400, durable=True)
        identities.require_signer(found.key.id, named.signer_id)
        if named.anchor_store:
            _require_anchor(keys.PROVIDER, found, named.anchor_store)
        return found

    def forget(self, name: str) -> None:
        """Delete a target's seed for good."""
        with self._lock:
            self._seeds.pop(f"target-{name}", None)
            disk.remove(f"{self._home.keys}/target-{name}.seed")

    def _reconciler(self) -> Identity:
        """Its anchor is published beside it, for Odin."""
        with self._lock:
            own = self._own(keys.IDUNN, "reconciler")
            _keep(f"{self._home.keys}/reconciler-anchor.cc", _anchor(own.file), 0o644)
            return own

    def _own(self, profile: keys.Profile, name: str) -> Identity:
        """Only the seed is stored. An identity file is tied to a machine id, and a home may move."""
        with self._lock:
            self._mend_guard()
            seed, created_ns = self._seed(name)
        return _enroll(profile, seed, created_ns // 1_000_000)

    def _seed(self, name: str) -> tuple[bytes, int]:
        """The seed, and when it was made. One that is whole on disk wins, as an operator may have put it back."""
        path = f"{self._home.keys}/{name}.seed"
        seed = _mended_content(path, 0o600)
        if len(seed) != SEED_BYTES:
            seed, created_ns = self._seeds.get(name) or (secrets.token_bytes(SEED_BYTES), time.time_ns())
            disk.write(path, seed, 0o600, durable=True)
            os.utime(path, ns=(created_ns, created_ns))
        self._seeds[name] = seed, os.stat(path).st_mtime_ns
        return self._seeds[name]

    def _mend_guard(self) -> None:
        self._mend_directory()
        variable = "$http_" + fragments.CHALLENGE_HEADER.lower().replace("-", "_")
        guard = f'if ({variable} != "{self._secret}") {{ return 404; }}\n'.encode()
        for path in (self._home.challenge_guard, guards.spare(self._home)):
            _keep(path, guard, 0o600)

    def _mend_directory(self) -> None:
        if not os.path.isdir(self._home.keys):
            disk.remove(self._home.keys)
            disk.directory(self._home.keys, 0o711)
        _mend_access(self._home.keys, 0o711)


def _keep(path: str, content: bytes, mode: int) -> None:
    if _mended_content(path, mode) != content:
        disk.write(path, content, mode, durable=True)


def _mended_content(path: str, mode: int) -> bytes:
    """What the file holds, once it has this mode. Nothing, if it is missing."""
    if not os.path.isfile(path):
        return b""
    _mend_access(path, mode)
    return files.read(path)


def _mend_access(path: str, mode: int) -> None:
    found = os.stat(path)
    if found.st_uid != os.geteuid():
        os.chown(path, os.geteuid(), os.getegid())
    if stat.S_IMODE(found.st_mode) != mode:
        os.chmod(path, mode)


@functools.lru_cache(maxsize=1)
def _anchor(reconcilers_file: bytes) -> bytes:
    return identity.anchor_of(keys.IDUNN, reconcilers_file)


def _require_anchor(profile: keys.Profile, owner: Identity, path: str) -> None:
    if not os.path.exists(path):
        disk.directory(os.path.dirname(path))
        disk.write(path, identity.anchor_of(profile, owner.file), durable=True)
    identities.require_anchored(profile, owner.key.id, path)


@functools.lru_cache(maxsize=64)
def _enroll(profile: keys.Profile, seed: bytes, created_ms: int) -> Identity:
    nonce = hashlib.sha256(b"enrollment" + seed).digest()
    file = identity.enroll(
        profile, seed=seed, nonce=nonce, machine_id=identities.machine_id() or "none", created_ms=created_ms
    )
    return Identity(keys.Key(profile, seed), file, created_ms)
