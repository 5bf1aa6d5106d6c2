"""Finds where a TOML text has its keys, and how deep it goes. tomllib tells neither."""

import functools
import re

from reconciler.desired.problems import Key

STRING_OR_COMMENT = re.compile(
    "|".join(
        (
            r'"""(?:\\.|[^\\])*?(?:"{3,5}|\Z)',
            r"'''.*?(?:'{3,5}|\Z)",
            r'"(?:\\.|[^"\\\n])*+"?',
            r"'[^'\n]*+'?",
            r"#[^\n]*",
        )
    ),
    re.DOTALL,
)
"""A string need not be closed, as the text may be no valid TOML."""
HEADER = re.compile(r"\s*(?P<brackets>\[+)(?P<key>[^]]*)")
BLANKED = "\0"
"""Stands for a character in a string that could pass for structure."""


class Outline:
    def __init__(self, text: str) -> None:
        self._text = text

    def line_of(self, key: Key) -> int:
        """Return the line of the key or, if it is not written, of the nearest table around it."""
        while key and key not in self._lines:
            key = key[:-1]
        return self._lines.get(key, 1)

    def line_deeper_than(self, limit: int) -> int | None:
        """Return the first line where brackets nest, or a dotted key goes, deeper than the limit."""
        if max(self._text.count("."), self._text.count("[") + self._text.count("{")) <= limit:
            return None
        depth = dots = 0
        for mark in re.finditer(r"[][{}.,=\n]", self._skeleton):
            depth += _net_opened(mark.group())
            dots = dots + 1 if mark.group() == "." else 0
            if max(depth, dots) > limit:
                return self._skeleton.count("\n", 0, mark.start()) + 1
        return None

    @functools.cached_property
    def _skeleton(self) -> str:
        """The text without comments, and with strings that can no longer pass for structure."""
        return STRING_OR_COMMENT.sub(_blank, self._text)

    @functools.cached_property
    def _lines(self) -> dict[Key, int]:
        """The first line of each key, and of each table above it."""
        lines: dict[Key, int] = {}
        last_indexes: dict[Key, int] = {}
        table: Key = ()
        depth = 0
        for number, line in enumerate(self._skeleton.split("\n"), 1):
            key: Key = ()
            if depth == 0 and (header := HEADER.match(line)):
                key = table = _enter(_split(header["key"]), last_indexes, appends=header["brackets"] == "[[")
            elif depth == 0 and "=" in line:
                name, _, _ = line.partition("=")
                key = (*table, *_split(name))
            for length in range(1, len(key) + 1):
                lines.setdefault(key[:length], number)
            depth += _net_opened(line)
        return lines


def _enter(header: Key, last_indexes: dict[Key, int], *, appends: bool) -> Key:
    """Return the table that a header opens, with the index of each array of tables on the way to it.

    A `[[header]]` appends to its array, which is counted in `last_indexes`.
    """
    table: Key = ()
    for position, part in enumerate(header, 1):
        table += (part,)
        if appends and position == len(header):
            last_indexes[table] = last_indexes.get(table, -1) + 1
        if table in last_indexes:
            table += (last_indexes[table],)
    return table


def _net_opened(text: str) -> int:
    """Count the brackets and braces that the text opens, less those that it closes."""
    return text.count("[") + text.count("{") - text.count("]") - text.count("}")


def _blank(string_or_comment: re.Match[str]) -> str:
    text = string_or_comment.group()
    return "" if text.startswith("#") else re.sub(r"""[^\w\n"'/:-]""", BLANKED, text)


def _split(dotted_key: str) -> Key:
    """Split a key of the skeleton. What was blanked in a quoted part is taken to have been a dot."""
    return tuple(part.strip().strip("\"'").replace(BLANKED, ".") for part in dotted_key.split("."))
