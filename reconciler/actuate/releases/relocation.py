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
from reconciler.observed.releases import source_rules

VENV_FILE = re.compile(
    r"(?P<venv>(.*?/)??)"
    r"((?P<script>bin/[^/]+|pyvenv\.cfg)|lib[^/]*/[^/]+/site-packages/((?P<pth>[^/]+\.pth)|_+editable_[^/]+\.py))"
)
"""The files of a virtual environment that hold absolute paths: scripts, .pth files and editable installs' hooks."""
SHEBANG = re.compile(r"#![ \t]*(?P<program>/\S+)[ \t]*(?P<argument>.*?)[ \t]*\n")
LAUNCHER = re.compile(r"""#!/bin/sh\n'''exec' (['"]?)(?P<program>/.+?)\1(?P<argument>) "\$0" "\$@"\n' '''\n""")
"""What pip and uv write when a shebang could not hold the path. Python reads its second line as a string."""
VIRTUAL_ENV_LINE = re.compile(r"""^\s*(?:export )?VIRTUAL_ENV=(['"]?)(?P<path>/.+?)\1$""", re.MULTILINE)
PATH_LITERAL = re.compile(r"""(['"])(?P<path>/[^'"\n\\]*)\1""")
SCRIPT_DIRECTORY = '"$(dirname -- "$(readlink -f -- "$0")")"'
"""The directory of the running script, in the shell's words."""
MAX_SHEBANG_BYTES = 255


class Relocation:
    """Rewrites the files of one copy of the directory `source`, which is made at `copy`.

    Throughout, `relative` is a file's path from the top, and `venv` that of its environment, with a final slash.
    """

    def __init__(self, source: str, copy: str) -> None:
        self._source = source
        self._real_source = os.path.realpath(source)
        self._copy = copy

    def rewrite(self, relative: str, data: bytes) -> bytes:
        """Return what the file at this path is to hold in the copy."""
        venv_file = self._match_venv_file(relative)
        if not (venv_file or data.startswith(b"#!")) or b"\0" in data:
            return data
        text = os.fsdecode(data)
        if not venv_file:
            text = self._rewrite_shebang(relative, text)
        elif venv_file["script"]:
            text = self._rewrite_venv_script(relative, venv_file["venv"], text)
        elif venv_file["pth"]:
            text = "\n".join(self._rewrite_pth_line(relative, line) for line in text.split("\n"))
        else:
            text = PATH_LITERAL.sub(lambda literal: self._rewrite_path_literal(relative, literal), text)
        return os.fsencode(text)

    def _match_venv_file(self, relative: str) -> re.Match[str] | None:
        match = VENV_FILE.fullmatch(relative)
        if match and os.path.exists(f"{self._source}/{match['venv']}pyvenv.cfg"):
            return match
        return None

    def _relative_path(self, relative: str, absolute: str) -> str | None:
        """Return the path from a file's directory to an absolute path, if that lies in the source."""
        from_top = source_rules.relative_to(self._real_source, absolute)
        if from_top is None:
            return None
        return os.path.relpath(f"/{from_top}", f"/{os.path.dirname(relative)}")

    def _rewrite_shebang(self, relative: str, text: str) -> str:
        """Make a script, in any language, run the copy's own interpreter if it names one in the source.

        Only its first line changes, so its docstring and its line numbers stay.
        """
        shebang = SHEBANG.match(text)
        if not shebang:
            return text
        interpreter = self._relative_path(relative, shebang["program"])
        if not interpreter:
            return text
        command = f"exec {_interpreter_words(interpreter, shebang['argument'])}"
        escaped = command.replace("\\", "\\\\").replace("'", "\\'")
        line = f"#!/usr/bin/env -S /bin/sh -c '{escaped}'\n"
        if len(os.fsencode(line)) > MAX_SHEBANG_BYTES:
            raise Refusal(
                f"{relative} names the interpreter {shebang['program']} in `run.directory`, and the way to the "
                "release's own is too long for a first line; make that line `#!/usr/bin/env NAME`"
            )
        return line + text[shebang.end() :]

    def _rewrite_venv_script(self, relative: str, venv: str, text: str) -> str:
        """Give a Python script a launcher for the copy's Python. In any other file, put the copy's absolute path."""
        if start := LAUNCHER.match(text) or SHEBANG.match(text):
            python = self._own_python(venv, start["program"]) or self._relative_path(relative, start["program"])
            if python and "python" in python:
                launcher = f"#!/bin/sh\n'''exec' {_interpreter_words(python, start['argument'])}\n' '''\n"
                return launcher + text[start.end() :]
        return self._name_the_copy(venv, self._rewrite_shebang(relative, text))

    def _name_the_copy(self, venv: str, text: str) -> str:
        """Replace each mention of the source with the copy's path. `activate` cannot find out where it is."""
        new_paths = {self._source: self._copy, self._real_source: self._copy}
        if made_at := self._made_at(venv):
            new_paths[made_at] = f"{self._copy}/{venv}".rstrip("/")
        longest_first = sorted(new_paths, key=len, reverse=True)
        any_old_path = "|".join(re.escape(path) for path in longest_first)
        mention = re.compile(rf"""(?<![\w./-])({any_old_path})(?=[/'"\n]|$)""")
        return mention.sub(lambda match: new_paths[match.group()], text)

    def _own_python(self, venv: str, program: str) -> str | None:
        """Return the name of the environment's own Python, if `program` stands for that.

        A script of an environment that was copied or moved still names the interpreter at the old place.
        """
        directory, name = os.path.split(program)
        was_in_a_venv = os.path.exists(f"{directory}/../pyvenv.cfg") or not os.path.exists(program)
        has_own = name.startswith("python") and os.path.lexists(f"{self._source}/{venv}bin/{name}")
        return name if has_own and was_in_a_venv else None

    def _made_at(self, venv: str) -> str | None:
        """Return the path at which the environment was made, as its `activate` has it."""
        try:
            activate = os.fsdecode(files.read(f"{self._source}/{venv}bin/activate"))
        except OSError:
            return None
        line = VIRTUAL_ENV_LINE.search(activate)
        return line["path"] if line else None

    def _rewrite_pth_line(self, relative: str, line: str) -> str:
        """Make a path into the source relative. Python takes that as starting from the directory of the .pth file."""
        if not line.startswith("/"):
            return line
        return self._relative_path(relative, line.rstrip()) or line

    def _rewrite_path_literal(self, relative: str, literal: re.Match[str]) -> str:
        """Turn a path in the import hook of an editable install into Python that works it out from `__file__`."""
        path = self._relative_path(relative, literal["path"])
        if not path:
            return literal.group()
        return f"__import__('os').path.abspath(__file__ + {'/../' + path!r})"


def _interpreter_words(interpreter: str, argument: str) -> str:
    """Return the shell's words that hand the running script to an interpreter at a path from its directory."""
    words = [f"{SCRIPT_DIRECTORY}/{shlex.quote(interpreter)}"]
    if argument:
        words.append(shlex.quote(argument))
    return " ".join([*words, '"$0"', '"$@"'])
