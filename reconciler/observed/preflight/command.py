"""Whether a launch's command can be run: the program, its interpreters, and the script that it is given."""

import os
import re

from reconciler.drivers.systemd import abilities
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.linux import programs
from reconciler.linux.access import User
from reconciler.model.target import STATE, Target
from reconciler.observed.preflight import users

MAX_WORD = 128 * 1024 - 1
"""In bytes: the kernel's limit for one argument or variable."""
TAKES_A_SCRIPT = re.compile(r"(python|pypy|node|nodejs|ruby|perl|php|sh|dash)[\d.]*")
SCRIPT = re.compile(r"[^-\0][^\0]*\.(py|js|mjs|cjs|rb|pl|php|sh)")


def check(target: Target, user: User | None, home: Home, release: str | None) -> None:
    """Judge the sealed `release` or, without one, the directory that will be copied."""
    _check_sizes(target)
    if user and user.uid and target.workload.driver == "process":
        users.require_setpriv()
    if not target.command or (target.source and not release):
        return  # Its program is yet to be built.
    program, *arguments = (word.replace(STATE, home.state(target)) for word in target.command)
    if "\0" in program:
        return  # Its name depends on the port.
    source = os.path.realpath(target.directory) if target.directory and not release else None
    # With no source either, the release will be empty.
    directory = release or source or home.release(target.name, target.workload, "empty")
    search = target.environment.get("PATH", os.environ.get("PATH", os.defpath))
    finder = programs.ProgramFinder(directory, search, user, unsealed=source is not None)
    chain = finder.chain(program)
    if arguments and TAKES_A_SCRIPT.fullmatch(os.path.basename(program)) and SCRIPT.fullmatch(arguments[0]):
        _check_script(arguments[0], directory)
    if target.workload.driver == "systemd-transient":
        _check_visible(chain, target, directory, home)


def _check_sizes(target: Target) -> None:
    words = {f"the variable {name}": f"{name}={value}" for name, value in target.environment.items()}
    words["a word of the command"] = max(target.command, key=len, default="")
    for what, word in words.items():
        if len(word.encode(errors="replace")) > MAX_WORD:
            raise Refusal(f"{what} is longer than the 128 KiB that Linux can pass on; put it in a file")


def _check_script(script: str, directory: str) -> None:
    if not os.path.exists(os.path.join(directory, script)):
        where = "on this host" if script.startswith("/") else "in the release"
        raise Refusal(f"the script {script} was not found {where}; correct the command, or `run.directory`")


def _check_visible(chain: list[str], target: Target, directory: str, home: Home) -> None:
    """A unit gets empty directories in place of some of the host's, but for what is mounted into them."""
    sandbox = target.workload.sandbox
    mounted = (directory, home.state(target), *sandbox.read_only_paths, *sandbox.read_write_paths)
    given = tuple(f"{path}/" for each in mounted for path in (os.path.normpath(each), os.path.realpath(each)))
    for path in (path for program in chain for path in (os.path.normpath(program), os.path.realpath(program))):
        for hidden in (*abilities.HIDDEN, home.path):
            if path.startswith(f"{hidden}/") and not f"{path}/".startswith(given):
                raise Refusal(
                    f"a unit cannot see {path}, as its {hidden} is empty; "
                    "install the program elsewhere, or add its directory to `read_only_paths`"
                )
