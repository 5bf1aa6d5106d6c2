"""The files that nginx looks up for each request or handshake, and so needs no reload for."""

from collections.abc import Iterable

from reconciler.linux import disk
from reconciler.model.routes import DeclaredRoute, Destination, Redirect
from reconciler.nginx import fragments
from reconciler.observed.certificates import Certificates
from reconciler.observed.gateways import GatewayDirectory


def point(
    gateway: GatewayDirectory, target: str, route: DeclaredRoute, certificates: Certificates, *, group: int
) -> None:
    """Claim the route's names, copy their certificates for `group` to read, and point their selectors."""
    for directory in (gateway.claims, gateway.pairs):
        disk.directory(directory)
    for name, destination in route.selectors.items():
        if gateway.owner(name) != target:
            disk.write(gateway.claim(name), target.encode())
        certificate = route.certificates.get(name)
        if certificate and not gateway.has_current(name, certificate, certificates):
            disk.write(gateway.pair(name), certificates.load(certificate).pem, 0o640, gid=group)
        _point_one(gateway, name, destination)


def drop_keys(gateway: GatewayDirectory, names: Iterable[str]) -> None:
    for name in names:
        disk.remove(gateway.pair(name))


def release(gateway: GatewayDirectory, names: Iterable[str]) -> None:
    """Delete each name's selector, certificate and claim. The claim goes last, so that a crash leaves no orphan."""
    for name in names:
        for path in (gateway.selector(name), gateway.pair(name), gateway.claim(name)):
            disk.remove(path)


def _point_one(gateway: GatewayDirectory, name: str, destination: Destination) -> None:
    link = fragments.selector(destination)
    if link is None:
        disk.remove(gateway.selector(name))
    elif gateway.selected(name) != link:
        # Backends are never removed: a request may be resolving one, and ports are few.
        if isinstance(destination, Redirect):
            disk.write(f"{gateway.path}/{link}", b"")
        else:
            disk.directory(f"{gateway.path}/{link}")
        disk.link(gateway.selector(name), link)
