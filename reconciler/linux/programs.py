"""Finds the program that a command names, and says why a user could not run it."""

import os
import shlex
import stat
from dataclasses import dataclass

from reconciler.errors import Refusal
from reconciler.linux import interpreters
from reconciler.linux.access import User, barrier, permits, way_to

MAX_INTERPRETERS = 5


def find(program: str, directory: str, search: str, user: User | None) -> str:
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
