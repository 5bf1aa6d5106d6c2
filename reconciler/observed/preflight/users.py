"""Finds whom a launch or a gateway would run as, without giving out a uid."""

import os
from dataclasses import replace

from reconciler.drivers.systemd import abilities
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.linux import access
from reconciler.linux.access import User
from reconciler.model.target import Target, Workload
from reconciler.observed import roles

SETPRIV_PLACES = ("/usr/bin", "/bin", "/usr/sbin", "/sbin")


def own(home: Home, role: str) -> User:
    """Return the role's own user. One that has no uid yet will get a fresh one, which owns nothing."""
    uid = roles.stored_uid(home, role)
    if uid is None:
        return replace(access.STRANGER, name=role)
    return User(role, uid, uid)


def of_app(home: Home, name: str, workload: Workload) -> User | None:
    """Return a target's app's user. That is None when the reconciler is not root, and so has only its own."""
    if os.geteuid() != 0:
        return None
    user = own(home, f"app-{name}")
    if workload.user:
        return roles.in_group_of(access.lookup(workload.user), user)
    return user


def of_launch(home: Home, target: Target, workload: Workload) -> User | None:
    """Return the same as `of_app`, except for a unit, which may get a new user or another group."""
    user = of_app(home, target.name, workload)
    if user and workload.driver == "systemd-transient":
        return abilities.unit_user(target, workload, user)
    return user


def require_setpriv() -> None:
    if not any(os.access(f"{place}/setpriv", os.X_OK) for place in SETPRIV_PLACES):
        raise Refusal("running apps as other users needs setpriv; install util-linux")
