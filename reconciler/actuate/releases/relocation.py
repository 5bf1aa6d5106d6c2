"""Makes a copy run its own files."""

import os
import re
import shlex
from collections.abc import Callable

from reconciler.observed.older_releases import VENV_FILE as VENV_PATHS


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
