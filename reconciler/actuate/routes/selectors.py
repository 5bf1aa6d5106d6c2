"""The files that nginx looks up for each request or handshake, and so needs no reload for."""

from collections.abc import Iterable

from reconciler.linux import disk
from reconciler.model.actions import Membership
from reconciler.nginx import fragments
from reconciler.observed import certificates
from reconciler.observed.gateways import Gateway


def point(gateway: Gateway, target: str, wanted: Membership, group: int) -> None:
    for name, backend in wanted.selectors.items():
        if gateway.owner(name) != target:
            disk.write(gateway.claim(name), target.encode())
        if name in wanted.certificates and not gateway.has_current(name, wanted.certificates[name]):
            disk.write(gateway.pair(name), certificates.load(wanted.certificates[name]).pem, 0o640, gid=group)
        if backend is None:
            disk.remove(gateway.selector(name))
        elif gateway.selected(name) != backend:
            # Backends are never removed: a request may be resolving one, and ports are few.
            if backend.startswith(fragments.REDIRECT):
                disk.write(f"{gateway.path}/{backend}", b"")
            else:
                disk.directory(f"{gateway.path}/{backend}")
            disk.link(gateway.selector(name), backend)


def drop_pairs(gateway: Gateway, names: Iterable[str]) -> None:
    """Once the listener speaks no TLS, so that no key is left behind and `Gateway.require_same_tls` can tell."""
    for name in names:
        disk.remove(gateway.pair(name))


def release(gateway: Gateway, target: str, names: Iterable[str]) -> bool:
    """Says whether any name is left."""
    for name in names:
        if gateway.owner(name) in (None, target):
            for path in (gateway.selector(name), gateway.pair(name), gateway.claim(name)):
                disk.remove(path)
    return any(gateway.names())
