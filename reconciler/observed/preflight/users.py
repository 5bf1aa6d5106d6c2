"""Whom a launch or a gateway would run as, found without giving out a uid."""

import os
from dataclasses import replace

from reconciler.drivers.systemd import abilities
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.linux import access
from reconciler.linux.access import User
from reconciler.model.target import Target, Workload

SETPRIV_PLACES = ("/usr/bin", "/bin", "/usr/sbin", "/sbin")


def own(home: Home, role: str) -> User:
    """The role's own user. One that has no uid yet will get a fresh one, which owns nothing."""
    try:
        uid = int(os.readlink(f"{home.users}/{role}"))
    except (OSError, ValueError):  # A damaged link is replaced too.
        return replace(access.STRANGER, name=role)
    return User(role, uid, uid)


def of_app(home: Home, name: str, workload: Workload) -> User | None:
    """None when the reconciler is not root, and so has only its own user."""
    if os.geteuid():
        return None
    user = own(home, f"app-{name}")
    if workload.user:
        named = access.lookup(workload.user)
        return replace(named, groups=(*named.groups, user.gid))
    return user


def of_launch(home: Home, target: Target, workload: Workload) -> User | None:
    """The same as `of_app`, but for a unit, which may get a new user or another group."""
    user = of_app(home, target.name, workload)
    return abilities.unit_user(target, workload, user) if user and workload.driver == "systemd-transient" else user


def require_setpriv() -> None:
    if not any(os.access(f"{place}/setpriv", os.X_OK) for place in SETPRIV_PLACES):
        raise Refusal("running apps as other users needs setpriv; install util-linux")
