"""The other programs that a program needs in order to start: a script's interpreter, or a binary's loader."""

import os
import re
import shlex
import struct
from typing import NamedTuple

from reconciler.errors import Refusal

HEAD_BYTES = 4096
ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
PT_INTERP = 3
PICKY_ABOUT_ARGUMENTS = ("env", "sh", "dash", "bash")
"""A carriage return breaks these even where it follows an argument."""
# How pip, and a sealed virtual environment, name a Python whose path does not fit in a first line.
PYTHON_BEHIND_SHELL = re.compile(r"'''exec' (.+) \"\$0\" \"\$@\"")


class Interpreter(NamedTuple):
    name: str
    """A path, or a name to look for on PATH."""
    reads_the_file: bool = True


def needed_by(path: str) -> list[Interpreter]:
    """Return nothing for a file that cannot be read, or whose needs are unclear."""
    try:
        with open(path, "rb", buffering=0) as file:
            head = file.read(HEAD_BYTES)
    except OSError:
        return []
    if head.startswith(b"#!"):
        first, _, rest = os.fsdecode(head[2:].partition(b"\0")[0]).partition("\n")
        return [Interpreter(name) for name in _of_script(path, first, rest)]
    loader = _loader(head) if head.startswith(ELF_64_LITTLE_ENDIAN) else None
    return [Interpreter(loader, reads_the_file=False)] if loader else []


def _of_script(path: str, first: str, rest: str) -> list[str]:
    # The kernel passes all that follows the interpreter as one argument.
    program, *arguments = re.split(r"[ \t]+", first.strip(" \t"), maxsplit=1)
    if first.endswith("\r") and (not arguments or os.path.basename(program) in PICKY_ABOUT_ARGUMENTS):
        raise Refusal(
            f"the first line of {os.path.normpath(path)} ends in a carriage return, as on Windows, "
            "so its interpreter would not start; convert the file to LF line endings"
        )
    if not program:
        return []
    names = [program if "/" in program else f"./{program}"]
    if arguments and os.path.basename(program) == "env":
        names += _run_by_env(path, arguments[0])
    elif found := PYTHON_BEHIND_SHELL.match(rest):
        names += _only_word(found[1])
    return names


def _run_by_env(path: str, argument: str) -> list[str]:
    if argument.startswith("-"):
        found = re.match(r"-S\s*([\w/][\w./+-]*)(\s|$)", argument)
        return [found[1]] if found else []
    if " " in argument:
        raise Refusal(
            f"env would take `{argument}`, in the first line of {os.path.normpath(path)}, for one name; "
            "write `env -S` there"
        )
    return [argument]


def _only_word(text: str) -> list[str]:
    """The path that a shell would read here, if it is a plain one."""
    try:
        words = shlex.split(text)
    except ValueError:
        return []
    return words if len(words) == 1 and words[0].startswith("/") and "$" not in text else []


def _loader(head: bytes) -> str | None:
    """A binary for another C library fails with "not found", which is about its loader."""
    try:
        (table,) = struct.unpack_from("<Q", head, 32)
        entry_size, entries = struct.unpack_from("<HH", head, 54)
        for number in range(entries):
            kind, start, size = struct.unpack_from("<I4xQ16xQ", head, table + number * entry_size)
            if kind == PT_INTERP and start + size <= len(head):
                return os.fsdecode(head[start : start + size].partition(b"\0")[0])
    except (struct.error, OverflowError):
        pass
    return None
