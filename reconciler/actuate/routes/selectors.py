"""The files that nginx looks up for each request or handshake, and so needs no reload for."""

import os
from collections.abc import Iterable

from reconciler.actuate import disk
from reconciler.errors import Refusal
from reconciler.model import fragments
from reconciler.model.actions import Membership, OnRoute, Reload
from reconciler.model.target import ANY_HOST
from reconciler.observed import certificates
from reconciler.observed.gateways import Gateway


def require_free(gateway: Gateway, target: str, action: OnRoute) -> None:
    """Bindings are checked against each other, but an earlier release may want what has since been given away."""
    wanted = action.membership
    rivals = list(gateway.names()) if ANY_HOST in wanted.selectors else [*wanted.selectors, ANY_HOST]
    if isinstance(action, Reload) and wanted.deploying:
        # The fragments of those who share a listener can differ only in whether they speak TLS.
        rivals += [name for name in gateway.names() if os.path.exists(gateway.pair(name)) != bool(wanted.certificates)]
    for name in rivals:
        if (owner := gateway.owner(name)) not in (None, target):
            raise Refusal(f"{wanted.front.address} is in use by the target {owner}")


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
    """Once the listener speaks no TLS, so that no key is left behind and `require_free` can tell."""
    for name in names:
        disk.remove(gateway.pair(name))


def release(gateway: Gateway, target: str, names: Iterable[str]) -> bool:
    """Says whether any name is left."""
    for name in names:
        if gateway.owner(name) in (None, target):
            for path in (gateway.selector(name), gateway.pair(name), gateway.claim(name)):
                disk.remove(path)
    return any(gateway.names())
