"""Under root, a uid of its own for each role: a target's app, its builds, its git, and the gateways.

A home stores each as a link in `users/`, and enters it in the host's register (see `accounts`). A stored
uid is kept for as long as the home has a right to it, because files carry it. A home that has lost that
right, by being copied or by moving to another host, gets another, and its files are handed over.
"""

import contextlib
import functools
import glob
import os
import threading
import zlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from reconciler.actuate import accounts, ownership
from reconciler.actuate.accounts import Claim, Register
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.linux import access, disk, processes
from reconciler.linux.access import User
from reconciler.model.target import Target

IDS = range(70_000, 100_000)
"""Above those that systemd gives out, and below those that are delegated to user namespaces."""
CONTAINER_IDS = range(30_000, 60_000)
"""For a container that maps only the first 65,536."""
KINDS = ("app", "build", "git")


class NoIds(Refusal):
    pass


class Users:
    """Every method gives None when the reconciler is not root, and so has only its own user.

    Whoever makes one holds the home's lock.
    """

    def __init__(self, home: Home, run_as: str | None) -> None:
        self._home, self._path = home, os.path.realpath(home.path)
        self._run_as = run_as
        self._lock = threading.Lock()
        self._ids: dict[str, int] = {}
        self._settled: set[str] = set()
        if os.geteuid() == 0 and os.path.isdir(home.users):
            roles = [name for name in os.listdir(home.users) if not name.startswith(".")]
            self._ids = {role: uid for role in roles if (uid := _stored(home.path, role)) is not None}
            register = Register()
            self._settled = {role for role, uid in self._ids.items() if self._is_entered(register, role, uid)}
            if unsettled := self._ids.keys() - self._settled:
                with contextlib.suppress(Refusal, OSError):  # `own` tries again, and then a target reports it.
                    self._settle(unsettled)

    def app(self, target: Target) -> User | None:
        named = access.lookup(target.workload.user) if target.workload.user else None
        own = self.owner(target)
        # The target's own group is what opens its directory, whoever runs it.
        user = replace(named, groups=(*named.groups, own.gid)) if own and named else own
        self._make_directory(target, own)
        access.require_reach(self._home.target(target.name), user)
        return user

    def reserve(self, target: Target) -> None:
        """Give the target its uid and its directory, and leave it to the preflight to judge them."""
        self._make_directory(target, self.owner(target))

    def owner(self, target: Target) -> User | None:
        """The user whose group opens the target's directory and its releases."""
        return self._own_unless_replaceable(f"app-{target.name}", target.workload.user)

    def helper(self, role: str, *paths: str) -> User | None:
        """A user apart from every app. If only --run-as can reach what it needs, then that one."""
        user = self._own_unless_replaceable(role, self._run_as)
        if user and self._run_as and any(access.barrier(path, user) for path in paths):
            user = access.lookup(self._run_as)
        for path in paths:
            access.require_reach(path, user)
        return user

    def own(self, role: str) -> User | None:
        """The role's user, which is made if there is none."""
        if os.geteuid():
            return None
        if role not in self._settled:
            self._settle([role])
        uid = self._ids[role]
        user = User(accounts.name_of(uid), uid, uid)
        if role.startswith(("build-", "git-")):
            disk.directory(os.path.dirname(self._directory(role)), 0o711)
            disk.owned_directory(self._directory(role), user)
        return user

    def forget(self, target_name: str) -> None:
        """Free a target's uids, with their groups and passwd entries. The caller has removed its files."""
        if os.geteuid():
            return
        roles = [f"{kind}-{target_name}" for kind in KINDS]
        with self._lock, Register.locked() as register:
            register.remove(
                [uid for uid, claim in register.claims().items() if claim.home == self._path and claim.role in roles]
            )
            for role in roles:
                disk.remove(self._directory(role))
                disk.remove(f"{self._home.users}/{role}")
                self._ids.pop(role, None)
                self._settled.discard(role)

    def _make_directory(self, target: Target, own: User | None) -> None:
        disk.directory(self._home.target(target.name), 0o750, gid=own.gid if own else -1)

    def _own_unless_replaceable(self, role: str, named: str | None) -> User | None:
        """A user that the operator has named will do where there are no uids to give."""
        try:
            return self.own(role)
        except NoIds:
            if named is None:
                raise
            return access.lookup(named)

    def _settle(self, roles: Collection[str]) -> None:
        """Enter each role in the register: with its stored uid if it may keep that, and otherwise with a new one.

        The links change last, so that a handover that was cut short is taken up again.
        """
        with self._lock:
            fresh: dict[str, int] = {}
            running = functools.cache(_working_directories)
            with Register.locked() as register:
                for role in sorted(roles):
                    uid = self._ids.get(role)
                    if uid is None or not self._may_keep(register, role, uid, running().get(uid, set())):
                        uid = fresh[role] = self._free_id(register, role)
                    if not self._is_entered(register, role, uid):
                        register.enter(uid, Claim(self._path, role), self._directory(role))
            self._hand_over({role: uid for role, uid in fresh.items() if role in self._ids})
            for role, uid in fresh.items():
                disk.directory(self._home.users, 0o700)
                disk.link(f"{self._home.users}/{role}", str(uid))
            self._ids |= fresh
            self._settled.update(roles)

    def _is_entered(self, register: Register, role: str, uid: int) -> bool:
        return register.claim(uid) == Claim(self._path, role) and _is_mapped(uid)

    def _may_keep(self, register: Register, role: str, uid: int, working_in: set[Path]) -> bool:
        if not _is_mapped(uid) or register.is_foreign(uid):
            return False
        if claim := register.claim(uid):
            return not self._is_rival(claim, uid)
        # A home of an earlier version has no entries, but its processes work inside it.
        homes = {str(parent) for directory in working_in for parent in directory.parents}
        return not any(self._is_rival(Claim(home, role), uid) for home in homes)

    def _is_rival(self, claim: Claim, uid: int) -> bool:
        """Whether the claim is that of another home, which still exists and still has this uid."""
        return _stored(claim.home, claim.role) == uid and not os.path.samefile(claim.home, self._path)

    def _free_id(self, register: Register, role: str) -> int:
        taken = set(self._ids.values())
        for uid in _candidates(f"{self._path} {role}"):
            if uid in taken or (register.has(uid) and register.claim(uid) != Claim(self._path, role)):
                continue
            if not register.is_foreign(uid):
                return uid
        raise NoIds(f"no uid is free for {role}, as this container maps too few; give it 65,536, or pass --run-as root")

    def _hand_over(self, fresh: dict[str, int]) -> None:
        changes = {self._ids[role]: uid for role, uid in fresh.items()}
        if changes:
            ownership.hand_over(self._path, changes, changes)
        for role, uid in fresh.items():
            if not _is_mapped(self._ids[role]):
                self._take_from_root(role, uid)

    def _take_from_root(self, role: str, uid: int) -> None:
        """Files whose uid is not mapped here became root's when they were unpacked."""
        private, readable = [self._directory(role)], []
        if role.startswith("app-"):
            target = self._home.target(role.removeprefix("app-"))
            private.append(f"{target}/state")
            readable = [target]
        elif role == "gateway":
            readable = glob.glob(f"{glob.escape(self._home.gateways)}/*/certificates/*.pem")
        for path in filter(os.path.isdir, private):
            ownership.hand_over(path, {0: uid}, {0: uid})
        for path in filter(os.path.exists, readable):
            os.chown(path, -1, uid, follow_symlinks=False)

    def _directory(self, role: str) -> str:
        """The home directory in the role's passwd entry."""
        if role.startswith("app-"):
            return f"{Home(self._path).target(role.removeprefix('app-'))}/home"
        return f"{self._path}/homes/{role}"


def _stored(home: str, role: str) -> int | None:
    try:
        return int(os.readlink(f"{Home(home).users}/{role}"))
    except (OSError, ValueError):
        return None


def _candidates(seed: str) -> Iterator[int]:
    """Starting from a hash keeps the first tries of many roles apart, and homes that share no register."""
    start = zlib.crc32(os.fsencode(seed))
    for ids in (IDS, CONTAINER_IDS):
        yield from filter(_is_mapped, (ids[(start + step) % len(ids)] for step in range(len(ids))))


def _is_mapped(number: int) -> bool:
    return all(any(number in span for span in _mapped(kind)) for kind in ("uid", "gid"))


@functools.cache
def _mapped(kind: str) -> list[range]:
    """The ids that exist in this user namespace."""
    try:
        rows = [line.split() for line in Path(f"/proc/self/{kind}_map").read_text().splitlines()]
    except FileNotFoundError:  # The kernel has no user namespaces.
        return [range(2**32 - 1)]
    return [range(int(first), int(first) + int(count)) for first, _, count in rows]


def _working_directories() -> dict[int, set[Path]]:
    """Where the processes of each uid work."""
    found: dict[int, set[Path]] = {}
    for pid in processes.pids():
        with contextlib.suppress(OSError):
            found.setdefault(os.stat(f"/proc/{pid}").st_uid, set()).add(Path(os.readlink(f"/proc/{pid}/cwd")))
    return found
