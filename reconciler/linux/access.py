"""What another user can reach, judged from file modes, so that a failure can name the directory."""

import grp
import os
import pwd
import shlex
import stat
from collections.abc import Iterator
from dataclasses import dataclass

from reconciler.errors import Refusal
from reconciler.linux import interpreters

MAX_LINKS = 40
MAX_INTERPRETERS = 5


@dataclass(frozen=True)
class User:
    name: str
    uid: int
    gid: int
    groups: tuple[int, ...] = ()
    directory: str | None = None

    def __str__(self) -> str:
        return f"the user {self.name}" if self.directory else f"its own user ({self.name})"


STRANGER = User("any app", 2**32 - 3, 2**32 - 3)
"""Stands for a uid of a target's own, which owns nothing outside the home."""


def account(name: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(int(name)) if name.isdigit() else pwd.getpwnam(name)
    except KeyError:
        raise Refusal(f"there is no user {name}; create it, or name another") from None


def group_id(group: str) -> int:
    try:
        return (grp.getgrgid(int(group)) if group.isdigit() else grp.getgrnam(group)).gr_gid
    except KeyError:
        raise Refusal(f"there is no group {group}; create it, or change `state_group`") from None


def lookup(name: str) -> User:
    entry = account(name)
    if os.geteuid() not in (0, entry.pw_uid):
        raise Refusal(f"only root can run an app as {name}; run as root, or drop `workload.user` and --run-as")
    groups = tuple(os.getgrouplist(entry.pw_name, entry.pw_gid))
    return User(entry.pw_name, entry.pw_uid, entry.pw_gid, groups, entry.pw_dir)


def myself() -> User:
    uid = os.geteuid()
    return User(str(uid), uid, os.getegid(), tuple(os.getgroups()), os.path.expanduser("~"))


def permits(path: str, found: os.stat_result, user: User, wanted: int) -> bool:
    """Whether the modes of this one file give the user `wanted`, a sum of `os.R_OK`, `os.W_OK` and `os.X_OK`."""
    if user.uid == 0:
        return True
    owners, groups, others = (found.st_mode >> shift & wanted == wanted for shift in (6, 3, 0))
    if found.st_uid == user.uid:
        return owners
    if found.st_gid == user.gid or found.st_gid in user.groups:
        return groups
    # An ACL may grant as much as the group's bits show, and then only the attempt can tell.
    return others or (groups and _has_acl(path))


def barrier(path: str, user: User | None) -> str | None:
    """The first directory or file on the way to `path` that the user may not enter or run.

    The way ends where something is missing, as whoever creates the rest leaves it open.
    """
    if user is None or user.uid == 0:
        return None
    return next((step for step, found in way_to(path) if not permits(step, found, user, os.X_OK)), None)


def way_to(path: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield all that the kernel passes through to reach `path`, following symlinks as it does."""
    reached, ahead, links = "/", os.path.join(os.getcwd() if path[:1] != "/" else "/", path).split("/"), 0
    while ahead and links <= MAX_LINKS:
        name = ahead.pop(0)
        if name in ("", "."):
            continue
        step = os.path.dirname(reached) if name == ".." else f"{reached.rstrip('/')}/{name}"
        try:
            found = os.lstat(step)
        except (FileNotFoundError, NotADirectoryError):
            return
        if stat.S_ISLNK(found.st_mode):
            destination = os.readlink(step)
            reached = "/" if destination.startswith("/") else reached
            ahead, links = destination.split("/") + ahead, links + 1
        else:
            reached = step
            yield step, found


def require_reach(path: str, user: User | None) -> None:
    """Refuse a directory that the user cannot enter, or cannot get to."""
    if closed := barrier(path, user):
        raise Refusal(
            f"{user} cannot reach {os.path.realpath(path)}, because {closed} is closed to it; run "
            f"`chmod o+x {shlex.quote(closed)}`, use another place, "
            "or name another user with `workload.user` or --run-as"
        )


def _has_acl(path: str) -> bool:
    try:
        return "system.posix_acl_access" in os.listxattr(path)
    except OSError:
        return False


def find_program(program: str, directory: str, search: str, user: User | None) -> str:
    """What the user would run for this name, in this working directory."""
    return ProgramFinder(directory, search, user).chain(program)[0]


@dataclass(frozen=True)
class ProgramFinder:
    directory: str
    search: str
    user: User | None
    unsealed: bool = False
    """The directory is a real path, and stands for its copy: all can read that, but not what its links lead out to."""

    def chain(self, program: str) -> list[str]:
        """Return the program's path, and then those of the interpreters that it needs. Refuse if it cannot run."""
        return self._chain(program, f"the command {program}", 0)

    def _chain(self, program: str, subject: str, depth: int) -> list[str]:
        path = self._find(program, subject)
        if depth > MAX_INTERPRETERS:
            raise Refusal(f"{subject} is a script whose interpreters name each other; correct its first line")
        chain = [path]
        for interpreter in interpreters.needed_by(path):
            self._require_readable(path, interpreter, subject)
            whose = f"the interpreter {interpreter.name}, which {program} needs,"
            chain += self._chain(self._once_sealed(path, interpreter.name), whose, depth + 1)
        return chain

    def _once_sealed(self, script: str, interpreter: str) -> str:
        """A virtual environment's scripts get the Python beside them, wherever the environment was made."""
        scripts, name = os.path.dirname(script), os.path.basename(interpreter)
        is_python = interpreter.startswith("/") and interpreter.endswith(f"/bin/{name}") and name.startswith("python")
        if is_python and self._is_copied(script) and os.path.exists(f"{scripts}/../pyvenv.cfg"):
            return f"{scripts}/{name}" if os.path.lexists(f"{scripts}/{name}") else interpreter
        return interpreter

    def _find(self, program: str, subject: str) -> str:
        places = [""] if "/" in program else self.search.split(os.pathsep)
        obstacle = None
        for path in (os.path.join(self.directory, place, program) for place in places):
            if os.path.isfile(path):
                if (found := self._obstacle(path, subject)) is None:
                    return path
                obstacle = obstacle or found
        if obstacle:
            raise Refusal(obstacle)
        if " " in program and subject.startswith("the command"):
            raise Refusal(f"the command `{program}` was not found; make each of its words an item of the list")
        where = "in the release" if "/" in program and not program.startswith("/") else "on this host"
        raise Refusal(f"{subject} was not found {where}; install it, or correct the command or PATH")

    def _obstacle(self, path: str, subject: str) -> str | None:
        if self._is_copied(path):
            executable, closed = bool(os.stat(path).st_mode & stat.S_IXUSR), None
        else:
            executable, closed = os.access(path, os.X_OK), barrier(self._leaving_the_copy(path), self.user)
        if not executable and os.statvfs(path).f_flag & os.ST_NOEXEC:
            return f"{subject} is on a file system that is mounted noexec; move it, or mount that with exec"
        if not executable:
            return f"{subject} is not executable; `chmod +x` it, or put its interpreter first"
        if closed:
            return (
                f"{self.user} cannot run {subject.removesuffix(',')}, because {closed} is closed to it; "
                "install it where all users can read it, or name another user with `workload.user` or --run-as"
            )
        return None

    def _require_readable(self, path: str, interpreter: interpreters.Interpreter, subject: str) -> None:
        if not (self.user and interpreter.reads_the_file) or self._is_copied(path):
            return
        if not permits(path, os.stat(path), self.user, os.R_OK):
            raise Refusal(f"{subject} is a script that {self.user} cannot read; run `chmod o+r {shlex.quote(path)}`")

    def _is_copied(self, path: str) -> bool:
        """Whether the release will have its own copy of this file."""
        return self.unsealed and self._is_inside(path) and os.path.realpath(path).startswith(f"{self.directory}/")

    def _leaving_the_copy(self, path: str) -> str:
        return os.path.realpath(path) if self.unsealed and self._is_inside(path) else path

    def _is_inside(self, path: str) -> bool:
        """Whether the way to it leads through the directory."""
        if os.path.normpath(path).startswith(f"{self.directory}/"):
            return True
        return any(step == self.directory for step, _ in way_to(path))
