"""The files that nginx looks up for each request or handshake, and so needs no reload for."""

import contextlib
import os
from collections.abc import Iterable

from reconciler.actuate import disk
from reconciler.errors import Refusal
from reconciler.model import fragments
from reconciler.model.actions import Membership, OnRoute, Reload
from reconciler.model.target import ANY_HOST
from reconciler.observed import certificates, host


def require_free(gateway: str, target: str, action: OnRoute) -> None:
    """Bindings are checked against each other, but an earlier release may want what has since been given away."""
    wanted = action.membership
    whole = ANY_HOST in wanted.selectors or (isinstance(action, Reload) and wanted.deploying)
    for name in _names(gateway) if whole else (*wanted.selectors, ANY_HOST):
        if (owner := host.owner_of(gateway, name)) not in (None, target):
            raise Refusal(f"{wanted.front.address} is in use by the target {owner}")


def point(gateway: str, target: str, wanted: Membership, group: int) -> None:
    for name, backend in wanted.selectors.items():
        if host.owner_of(gateway, name) != target:
            disk.write(f"{gateway}/names/{name}", target.encode())
        if name in wanted.certificates:
            path = f"{gateway}/certificates/{name}.pem"
            if not host.certificate_current(gateway, name, wanted.certificates[name]):
                disk.write(path, certificates.load(wanted.certificates[name]).pem, 0o640, gid=group)
        if backend is None:
            disk.remove(f"{gateway}/hosts/{name}")
        elif host.selected(gateway, name) != backend:
            # Backends are never removed: a request may be resolving one, and ports are few.
            if backend.startswith(fragments.REDIRECT):
                disk.write(f"{gateway}/backends/{backend}", b"")
            else:
                disk.directory(f"{gateway}/backends/{backend}")
            disk.link(f"{gateway}/hosts/{name}", f"../backends/{backend}")


def release(gateway: str, target: str, names: Iterable[str]) -> bool:
    """Says whether any name is left."""
    for name in names:
        if host.owner_of(gateway, name) in (None, target):
            for path in (f"hosts/{name}", f"certificates/{name}.pem", f"names/{name}"):
                disk.remove(f"{gateway}/{path}")
    return bool(_names(gateway))


def _names(gateway: str) -> list[str]:
    with contextlib.suppress(FileNotFoundError):
        return [name for name in os.listdir(f"{gateway}/names") if not name.startswith(".")]
    return []
