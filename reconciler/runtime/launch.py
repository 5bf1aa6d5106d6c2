"""Reads the launch contract: the bundle, the two keys and the address to listen on."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from reconciler.runtime import machine
from reconciler.wire import activation, codec, container, contract, expected, identity, keys

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8000
MAX_FILE_BYTES = 1 << 20


class LaunchError(RuntimeError):
    """The launch contract is there, but cannot be used."""


class Credentials(NamedTuple):
    """What this process was given in order to prove which launch it is."""

    authority: activation.Authority
    provider_key: keys.Key
    launch_key: keys.Key
    lease_path: str | None


def load(environ: Mapping[str, str]) -> Credentials | None:
    """Read the launch's credentials. Return None for an app that was started by hand."""
    if contract.BUNDLE not in environ:
        return None
    try:
        return _load(environ)
    except (OSError, codec.WireError) as error:
        raise LaunchError(f"cannot load the launch in {environ[contract.BUNDLE]}: {error}") from error


def address(environ: Mapping[str, str]) -> tuple[str, int]:
    """Return where to listen. Idunn's libraries disagree on whether the bind has a scheme, so either will do."""
    if bind := environ.get(contract.CANDIDATE_BIND):
        _, _, without_scheme = bind.rpartition("://")
        host, _, port = without_scheme.rpartition(":")
        problem = f"{contract.CANDIDATE_BIND} must be HOST:PORT or SCHEME://HOST:PORT, not {bind!r}"
    else:
        host, port = environ.get("HOST") or DEFAULT_HOST, environ.get("PORT") or str(DEFAULT_PORT)
        problem = f"PORT must be a number up to 65535, not {port!r}"
    if not (host and port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
        raise LaunchError(problem)
    return host.strip("[]"), int(port)


def read_file(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(MAX_FILE_BYTES)


def _load(environ: Mapping[str, str]) -> Credentials:
    bundle = environ[contract.BUNDLE]
    wanted = _read_record(bundle, contract.EXPECTED_FILE, expected.Expected)
    issued = _read_record(bundle, contract.ACTIVATION_FILE, activation.Activation)

    seed = _read_secret(environ, contract.ACTIVATION_KEY_FILE, contract.ACTIVATION_KEY_DESCRIPTOR)
    launch_key = keys.Key(keys.ACTIVATION, seed)
    codec.require(launch_key.id == issued.activation_signer_identity_id, "the activation key is another launch's")
    private = _read_secret(environ, contract.PRESENCE_IDENTITY_FILE, contract.PRESENCE_IDENTITY_DESCRIPTOR)
    machine_id = next(machine.ids(), None) or None  # Only the first file counts, even if it is empty.
    provider_key = identity.unlock(keys.PROVIDER, private, machine_id)

    lease_path = None
    if wanted.write_lease_required:
        lease_path = environ.get(contract.WRITE_LEASE)
        codec.require(lease_path, f"it needs a write lease, but {contract.WRITE_LEASE} is not set")
    authority = activation.Authority(wanted, issued, provider_key.public)
    return Credentials(authority, provider_key, launch_key, lease_path)


def _read_record(bundle: str, name: str, kind: type[container.R]) -> container.R:
    record = container.only(read_file(os.path.join(bundle, name)), kind)
    if record is None:
        raise codec.WireError(f"{name} is empty")
    return record


def _read_secret(environ: Mapping[str, str], variable: str, descriptor_name: str) -> bytes:
    """Read a key from the file that a variable names, or else from the inherited descriptor of this name."""
    if path := environ.get(variable):
        return read_file(path)
    names = environ.get("LISTEN_FDNAMES", "").split(":")
    codec.require(descriptor_name in names, f"{variable} is not set, and LISTEN_FDNAMES has no {descriptor_name}")
    descriptor = contract.FIRST_DESCRIPTOR + names.index(descriptor_name)
    # Forked workers share the file offset, hence pread. They also see their master's LISTEN_PID, so that
    # is not checked: what is read has to match the bundle, which is the stronger test.
    try:
        return os.pread(descriptor, MAX_FILE_BYTES, 0)
    except OSError as error:
        raise codec.WireError(
            f"descriptor {descriptor} ({descriptor_name}) did not reach this process ({error.strerror}); "
            "run the server as one process, with no reloader or wrapper"
        ) from None
