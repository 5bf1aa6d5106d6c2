"""The other programs that a program needs in order to start: a script's interpreter, or a binary's loader."""

import os
import re
import shlex
import struct
from typing import NamedTuple

from reconciler.errors import Refusal

HEAD_BYTES = 4096
ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
ELF_HEADER = struct.Struct("<32xQ14xHH")
"""Of its fields: where the table of segments begins, the size of an entry in it, and their number."""
ELF_SEGMENT = struct.Struct("<I4xQ16xQ")
"""Of its fields: its kind, and where its content begins and how long that is."""
PT_INTERP = 3
"""The kind of the segment that names the loader."""
PICKY_ABOUT_ARGUMENTS = ("env", "sh", "dash", "bash")
"""A carriage return breaks these even where it follows an argument."""
PYTHON_BEHIND_SHELL = re.compile(r"'''exec' (?P<python>.+) \"\$0\" \"\$@\"")
"""How pip, and a sealed virtual environment, name a Python whose path does not fit in a first line."""


class Interpreter(NamedTuple):
    """A program that the kernel, or `env`, starts in order to run another."""

    name: str
    """A path, or a name to look for on PATH."""
    reads_the_file: bool = True
    """Whether its user must be able to read the file, as for a script."""


def needed_by(path: str) -> list[Interpreter]:
    """Return what a program needs, in the order of starting. That is nothing if it cannot be read, or is unclear."""
    try:
        with open(path, "rb", buffering=0) as file:
            head = file.read(HEAD_BYTES)
    except OSError:
        return []
    if head.startswith(b"#!"):
        first_line, _, rest = _text_before_nul(head.removeprefix(b"#!")).partition("\n")
        return [Interpreter(name) for name in _of_script(path, first_line, rest)]
    loader = _loader(head) if head.startswith(ELF_64_LITTLE_ENDIAN) else None
    return [Interpreter(loader, reads_the_file=False)] if loader else []


def _of_script(path: str, first_line: str, rest: str) -> list[str]:
    """Return the interpreters that a script names. Refuse a first line that is sure to fail."""
    # The kernel passes all that follows the interpreter as one argument.
    program, *arguments = re.split(r"[ \t]+", first_line.strip(" \t"), maxsplit=1)
    if first_line.endswith("\r") and (not arguments or os.path.basename(program) in PICKY_ABOUT_ARGUMENTS):
        raise Refusal(
            f"the first line of {os.path.normpath(path)} ends in a carriage return, as on Windows, "
            "so its interpreter would not start; convert the file to LF line endings"
        )
    if not program:
        return []
    names = [program if "/" in program else f"./{program}"]
    if arguments and os.path.basename(program) == "env":
        names += _run_by_env(path, arguments[0])
    elif launcher := PYTHON_BEHIND_SHELL.match(rest):
        names += _plain_path(launcher["python"])
    return names


def _run_by_env(path: str, argument: str) -> list[str]:
    """Return the program that `env` runs for this argument, unless its options make that unclear."""
    if argument.startswith("-"):
        split = re.match(r"-S\s*(?P<program>[\w/][\w./+-]*)(\s|$)", argument)
        return [split["program"]] if split else []
    if " " in argument:
        raise Refusal(
            f"env would take `{argument}`, in the first line of {os.path.normpath(path)}, for one name; "
            "write `env -S` there"
        )
    return [argument]


def _plain_path(text: str) -> list[str]:
    """Return the path that a shell would read here, if it is a single absolute one with nothing to expand."""
    try:
        words = shlex.split(text)
    except ValueError:
        return []
    return words if len(words) == 1 and words[0].startswith("/") and "$" not in text else []


def _loader(head: bytes) -> str | None:
    """Return the loader that a binary names. One for another C library fails with "not found", which is about that."""
    try:
        table_start, entry_bytes, entries = ELF_HEADER.unpack_from(head)
        for number in range(entries):
            kind, start, size = ELF_SEGMENT.unpack_from(head, table_start + number * entry_bytes)
            if kind == PT_INTERP and start + size <= len(head):
                return _text_before_nul(head[start : start + size])
    except (struct.error, OverflowError):
        pass
    return None


def _text_before_nul(data: bytes) -> str:
    text, _, _ = data.partition(b"\0")
    return os.fsdecode(text)
