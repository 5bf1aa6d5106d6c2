"""Copying a directory of the operator's, so that the copy stands on its own."""

import hashlib
import os
import re
import shlex
import stat
import threading
from collections.abc import Callable

from reconciler.actuate.releases import trees
from reconciler.home import Home

# The files in which a virtual environment spells out where it, or its project, is.
VENV_PATHS = re.compile(r"(?P<venv>.*?)(bin/[^/]+|lib[^/]*/[^/]+/site-packages/([^/]+\.pth|__editable__[^/]+\.py))")


def copier(home: Home, binding_file: str, top: str, stop: threading.Event) -> trees.Copier:
    """Leaves out what is not the app's: history, the home, and other targets' bindings."""
    real, bindings = os.path.realpath(top), os.path.realpath(os.path.dirname(binding_file))
    foreign = {os.path.relpath(each, real) for each in (os.path.realpath(home.path), bindings)}

    def skips(relative: str, entry: os.DirEntry[str]) -> bool:
        is_binding = bindings == real and "/" not in relative and relative.endswith(".toml")
        ordinary = entry.is_symlink() or entry.is_dir() or entry.is_file()
        return entry.name == ".git" or relative in foreign or is_binding or not ordinary

    def link(relative: str, text: str) -> str:
        """From the copy, a link must lead where it did: to the copy's own file, or to the same one outside."""
        beside = os.path.join(real, os.path.dirname(relative))
        destination = os.path.normpath(os.path.join(beside, text))
        if not f"{destination}/".startswith(f"{real}/"):
            return destination
        way = os.path.normpath(os.path.join(os.path.dirname(relative), text))
        return os.path.relpath(destination, beside) if way.startswith(("/", "../")) else text

    return trees.Copier(stop, skips=skips, executable=lambda _, mode: bool(mode & stat.S_IXUSR), link=link)


def freeze(home: Home, binding_file: str, top: str, into: str, stop: threading.Event) -> str:
    """Gives what stands for a commit: 40 digits that follow the contents, and which files are executable."""
    copy = copier(home, binding_file, top, stop)
    digest = copy.tree(top, into)
    programs = [os.path.relpath(path, into) for path in copy.written if os.stat(path).st_mode & stat.S_IXUSR]
    return hashlib.sha256(os.fsencode("\0".join([digest, *programs]))).hexdigest()[:40]


def relocation(top: str, copy: str) -> Callable[[str, bytes], bytes]:
    """Without this, `.venv/bin/gunicorn` in a release would run the original environment's code."""
    origins = b"|".join(re.escape(os.fsencode(path)) for path in {top, os.path.realpath(top)})
    original = re.compile(rb"(?<![\w./-])(?:" + origins + rb")(?=[/'\"\n]|$)")

    def relocate(relative: str, data: bytes) -> bytes:
        found = VENV_PATHS.fullmatch(relative)
        if not found or b"\0" in data or not os.path.exists(f"{top}/{found['venv']}pyvenv.cfg"):
            return data
        first, _, rest = data.partition(b"\n")
        moved = original.sub(lambda _: os.fsencode(copy), data)
        if first.startswith(b"#!") and original.match(first[2:]):
            # A shebang can hold neither a space nor a long path. Python reads the second line as a string.
            python = shlex.quote(os.fsdecode(moved.partition(b"\n")[0][2:]))
            return os.fsencode(f"#!/bin/sh\n'''exec' {python} \"$0\" \"$@\"\n' '''\n") + rest
        return moved

    return relocate
