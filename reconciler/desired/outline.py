"""Where a TOML text has its keys, and how deep it goes. tomllib tells neither."""

import functools
import re

from reconciler.desired.findings import Key

STRING_OR_COMMENT = re.compile(
    r'"""(?:\\.|[^\\])*?(?:"{3,5}|\Z)|\'\'\'.*?(?:\'{3,5}|\Z)|"(?:\\.|[^"\\\n])*+"?|\'[^\'\n]*+\'?|#[^\n]*', re.DOTALL
)


class Outline:
    def __init__(self, text: str) -> None:
        self._text = text

    def line_of(self, key: Key) -> int:
        """The line of the key or, if it is not written, of the nearest table around it."""
        return next((self._lines[key[:n]] for n in range(len(key), 0, -1) if key[:n] in self._lines), 1)

    def line_deeper_than(self, most: int) -> int | None:
        if max(self._text.count("."), self._text.count("[") + self._text.count("{")) <= most:
            return None
        depth = dots = 0
        for mark in re.finditer(r"[][{}.,=\n]", self._skeleton):
            depth += (mark[0] in "[{") - (mark[0] in "]}")
            dots = dots + 1 if mark[0] == "." else 0
            if max(depth, dots) > most:
                return self._skeleton.count("\n", 0, mark.start()) + 1
        return None

    @functools.cached_property
    def _skeleton(self) -> str:
        """The text without comments, and with strings that can no longer pass for structure."""
        return STRING_OR_COMMENT.sub(
            lambda found: "" if found[0][0] == "#" else re.sub(r"""[^\w\n"'/:-]""", "\0", found[0]), self._text
        )

    @functools.cached_property
    def _lines(self) -> dict[Key, int]:
        lines: dict[Key, int] = {}
        table: Key = ()
        arrays: dict[Key, int] = {}
        depth = 0
        for number, line in enumerate(self._skeleton.split("\n"), 1):
            key: Key = ()
            if not depth and (header := re.match(r"\s*(\[+)([^]]*)", line)):
                table, parts = (), _split(header[2])
                for index, part in enumerate(parts, 1):
                    table += (part,)
                    if index == len(parts) and header[1] == "[[":
                        arrays[table] = arrays.get(table, -1) + 1
                    table += (arrays[table],) if table in arrays else ()
                key = table
            elif not depth and "=" in line:
                key = (*table, *_split(line.partition("=")[0]))
            for length in range(len(key)):
                lines.setdefault(key[: length + 1], number)
            depth += line.count("[") + line.count("{") - line.count("]") - line.count("}")
        return lines


def _split(key: str) -> Key:
    return tuple(part.strip().strip("\"'").replace("\0", ".") for part in key.split("."))
