"""Idunn's launch contract: the activation, the files that carry it, and the app's environment."""

import os
import secrets
from dataclasses import dataclass

from reconciler.actuate.keys import Keys
from reconciler.drivers import handles
from reconciler.home import Home
from reconciler.linux import clock, disk, files
from reconciler.linux.processes import ProcessId
from reconciler.model import authority
from reconciler.model.record import Launch, Release, Started
from reconciler.model.target import UNMODIFIED, Address
from reconciler.wire import activation, container, contract, keys


@dataclass(frozen=True)
class Bundle:
    authority: activation.Authority
    provider_created_ms: int
    backend: Address | None
    environment: dict[str, str]
    private: dict[str, str]
    descriptors: tuple[str, ...]
    secrets: set[str]
    """What the secret files held when they were copied for the launch."""

    def started(self, process: ProcessId) -> Started:
        expected, issued = self.authority.expected, self.authority.activation
        key = self.authority.provider_key.hex()
        return Started(
            handles.handle_of(process),
            self.backend,
            expected.digest,
            expected.encode().hex(),
            issued.encode().hex(),
            key,
            self.provider_created_ms,
        )


def issue(home: Home, ring: Keys, release: Release, launch: Launch, backend: Address | None) -> Bundle:
    target, provider, seed = release.target, ring.provider(release.target), secrets.token_bytes(32)
    expected, issued_ms = authority.expect(release, backend, provider.key.id), clock.wall_ms()
    launch_key = keys.Key(keys.ACTIVATION, seed)
    issued = activation.issue(
        expected, instance_id=launch.id, launch_key=launch_key, idunn_key=ring.reconciler, issued_ms=issued_ms
    )
    own, public = home.launch(target.name, launch), home.bundle(target.name, launch)
    disk.directory(own)
    disk.directory(public)
    for name, record in ((contract.EXPECTED_FILE, expected), (contract.ACTIVATION_FILE, issued)):
        disk.create(f"{public}/{name}", container.single(target.name, record, issued_ms), 0o444)
        disk.create(f"{public}/{name}.lock", b"", 0o444)
    os.chmod(public, 0o555)

    contents = {variable: files.read(path) for variable, path in target.secret_files.items()}
    given = {data.decode(errors="replace") for data in contents.values()}
    keys_by_variable = {contract.ACTIVATION_KEY_FILE: seed, contract.PRESENCE_IDENTITY_FILE: provider.file}
    if target.workload.descriptors or target.readiness not in UNMODIFIED:
        contents |= keys_by_variable
    for variable, data in contents.items():
        # Under root this is also what Rust apps demand of the files behind their descriptors.
        disk.create(f"{own}/{variable}", data, 0o400, gid=os.getegid())
    return Bundle(
        activation.Authority(expected, issued, provider.key.public),
        provider.created_ms,
        backend,
        _environment(home, release, backend) | {contract.BUNDLE: public},
        {variable: f"{own}/{variable}" for variable in contents},
        tuple(keys_by_variable) if target.workload.descriptors else (),
        given,
    )


def _environment(home: Home, release: Release, backend: Address | None) -> dict[str, str]:
    target = release.target
    found = {"PATH": os.environ.get("PATH", os.defpath), "LANG": "C.UTF-8", "PYTHONUNBUFFERED": "1"}
    found |= {name: each.endpoint for each in release.providers if (name := each.dependency.variable) and each.endpoint}
    if backend and target.route:
        scheme = f"{target.route.transport}://" if target.workload.candidate_bind == "url" else ""
        found |= {"HOST": backend.host, "PORT": str(backend.port), contract.CANDIDATE_BIND: f"{scheme}{backend}"}
    if target.state:
        found[contract.STATE_DIRECTORY] = home.state(target)
    if target.stateful:
        found[contract.WRITE_LEASE] = home.lease(target.name, target.workload)
    return found | target.environment
