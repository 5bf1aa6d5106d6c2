"""Reads which uid a home has given to a role.

A *role* is something that runs under a uid of its own: `gateway`, or one of a target's `app-NAME`, `build-NAME`
and `git-NAME`. `actuate.users` gives the uids out.
"""

import os
from dataclasses import replace

from reconciler.home import Home
from reconciler.linux.access import User


def uid_link(home: Home, role: str) -> str:
    """Return the path of the symlink whose text is the role's uid."""
    return f"{home.users}/{role}"


def stored_uid(home: Home, role: str) -> int | None:
    """Return the role's uid, or None if it has none yet or its link is damaged."""
    try:
        return int(os.readlink(uid_link(home, role)))
    except (OSError, ValueError):
        return None


def in_group_of(named: User, owner: User) -> User:
    """Return a user that a binding names, with the target's own group too, as that is what opens its directory."""
    return replace(named, groups=(*named.groups, owner.gid))
