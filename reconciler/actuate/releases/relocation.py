"""Rewrites the absolute paths that would lead a copy back to the source, or to where the source came from.

Without this, `.venv/bin/gunicorn` in a release would run the original environment's code. A path
becomes a relative one wherever the file's format allows, so that the release also works in a home
that was restored somewhere else.
"""

import os
import re
import shlex

from reconciler.errors import Refusal
from reconciler.linux import files
from reconciler.observed.releases import trees

VENV_FILE = re.compile(
    r"(?P<venv>(.*?/)??)"
    r"((?P<script>bin/[^/]+|pyvenv\.cfg)|lib[^/]*/[^/]+/site-packages/((?P<pth>[^/]+\.pth)|_+editable_[^/]+\.py))"
)
SHEBANG = re.compile(r"#![ \t]*(?P<program>/\S+)[ \t]*(?P<argument>.*?)[ \t]*\n")
# What pip and uv write when a shebang could not hold the path. Python reads its second line as a string.
LAUNCHER = re.compile(r"""#!/bin/sh\n'''exec' (['"]?)(?P<program>/.+?)\1(?P<argument>) "\$0" "\$@"\n' '''\n""")
ACTIVATED = re.compile(r"""^\s*(?:export )?VIRTUAL_ENV=(['"]?)(?P<path>/.+?)\1$""", re.MULTILINE)
PATH_LITERAL = re.compile(r"""(['"])(?P<path>/[^'"\n\\]*)\1""")
SCRIPT_DIRECTORY = '"$(dirname -- "$(readlink -f -- "$0")")"'
MAX_SHEBANG = 255


class Relocation:
    """For one copy of the directory `top`, which is made at `copy`."""

    def __init__(self, top: str, copy: str) -> None:
        self._top, self._real, self._copy = top, os.path.realpath(top), copy

    def rewrite(self, relative: str, data: bytes) -> bytes:
        """What the file at this path holds in the copy."""
        found = VENV_FILE.fullmatch(relative)
        in_venv = found is not None and os.path.exists(f"{self._top}/{found['venv']}pyvenv.cfg")
        if not (in_venv or data.startswith(b"#!")) or b"\0" in data:
            return data
        text = os.fsdecode(data)
        if not (found and in_venv):
            text = self._script(relative, text)
        elif found["script"]:
            text = self._venv_script(relative, found["venv"], text)
        elif found["pth"]:
            text = "\n".join(self._pth_line(relative, line) for line in text.split("\n"))
        else:
            text = PATH_LITERAL.sub(lambda literal: self._expression(relative, literal), text)
        return os.fsencode(text)

    def _way_from(self, relative: str, path: str) -> str | None:
        """How to get from beside a file to an absolute path, if that lies in the source."""
        inner = trees.way_into(self._real, path)
        return inner and os.path.relpath(f"/{inner}", f"/{os.path.dirname(relative)}")

    def _script(self, relative: str, text: str) -> str:
        """A script in any language. Only its first line changes, so its docstring and line numbers stay."""
        shebang = SHEBANG.match(text)
        way = shebang and self._way_from(relative, shebang["program"])
        if not (shebang and way):
            return text
        command = _exec(way, shebang["argument"]).replace("\\", "\\\\").replace("'", "\\'")
        line = f"#!/usr/bin/env -S /bin/sh -c '{command}'\n"
        if len(os.fsencode(line)) > MAX_SHEBANG:
            raise Refusal(
                f"{relative} names the interpreter {shebang['program']} in `run.directory`, and the way to the "
                "release's own is too long for a first line; make that line `#!/usr/bin/env NAME`"
            )
        return line + text[shebang.end() :]

    def _venv_script(self, relative: str, venv: str, text: str) -> str:
        start = LAUNCHER.match(text) or SHEBANG.match(text)
        way = start and (self._own_python(venv, start["program"]) or self._way_from(relative, start["program"]))
        if start and way and "python" in way:
            command = _exec(way, start["argument"]).removeprefix("exec")
            return f"#!/bin/sh\n'''exec'{command}\n' '''\n{text[start.end() :]}"
        # `activate` cannot find out where it is, so it has to be told.
        moves = {self._top: self._copy, self._real: self._copy}
        if former := self._former_path(venv):
            moves[former] = f"{self._copy}/{venv}".rstrip("/")
        origins = "|".join(map(re.escape, sorted(moves, key=len, reverse=True)))
        origin = re.compile(rf"""(?<![\w./-])({origins})(?=[/'"\n]|$)""")
        return origin.sub(lambda path: moves[path[0]], self._script(relative, text))

    def _own_python(self, venv: str, program: str) -> str | None:
        """A script of an environment that was copied or moved still names the interpreter at the old place."""
        directory, name = os.path.split(program)
        was_a_venv = os.path.exists(f"{directory}/../pyvenv.cfg") or not os.path.exists(program)
        has_own = name.startswith("python") and os.path.lexists(f"{self._top}/{venv}bin/{name}")
        return name if has_own and was_a_venv else None

    def _former_path(self, venv: str) -> str | None:
        """Where the environment was made."""
        try:
            found = ACTIVATED.search(os.fsdecode(files.read(f"{self._top}/{venv}bin/activate")))
        except OSError:
            return None
        return found["path"] if found else None

    def _pth_line(self, relative: str, line: str) -> str:
        """Python takes a relative line as starting from the directory of the .pth file."""
        return (self._way_from(relative, line.rstrip()) if line.startswith("/") else None) or line

    def _expression(self, relative: str, literal: re.Match[str]) -> str:
        """A path in the import hook of an editable install, as Python that works it out from `__file__`."""
        way = self._way_from(relative, literal["path"])
        return f"__import__('os').path.abspath(__file__ + {'/../' + way!r})" if way else literal[0]


def _exec(way: str, argument: str) -> str:
    """The shell command that hands the running script to an interpreter at a relative path."""
    arguments = f" {shlex.quote(argument)}" if argument else ""
    return f'exec {SCRIPT_DIRECTORY}/{shlex.quote(way)}{arguments} "$0" "$@"'
