"""Reads a TOML file into a `Table`, and places every finding at its line."""

import functools
import os
import re
import stat
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import pydantic

from reconciler import wording
from reconciler.desired import parser_errors
from reconciler.desired.outline import Outline
from reconciler.desired.problems import Finding, Problem, RejectedFile, dotted
from reconciler.desired.table import Table
from reconciler.wire import codec

MAX_BYTES = 256 * 1024
MAX_NESTING = 32

Toml = dict[str, Any]
"""A TOML table before it is validated, or on its way to being printed."""
SomeTable = TypeVar("SomeTable", bound=Table)


@dataclass(frozen=True)
class Document:
    """The text of a TOML file. Whatever is wrong with it is raised as RejectedFile."""

    file: str
    text: str
    digest: str = ""
    """Of its exact bytes."""

    @classmethod
    def read(cls, file: str) -> "Document":
        # A binding's name is stored with its target, and the store holds only text.
        if wording.SURROGATES.search(os.path.basename(file)):
            raise _rejection(file, "its name is not UTF-8 text", "rename it")
        try:
            # Not blocking, so that a FIFO is refused instead of waited for.
            with open(file, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as source:
                if not stat.S_ISREG(os.fstat(source.fileno()).st_mode):
                    raise _rejection(file, "it is not a regular file", "replace it with one")
                return cls.decode(file, source.read(MAX_BYTES + 1))
        except OSError as error:
            raise _rejection(file, f"it cannot be read ({error.strerror})", "check its path and mode") from None

    @classmethod
    def read_or_empty(cls, file: str) -> "Document":
        """Read the file only to place findings in it. If it cannot be read, they all go to its first line."""
        try:
            return cls.read(file)
        except RejectedFile:
            return cls(file, "")

    @classmethod
    def decode(cls, file: str, data: bytes) -> "Document":
        if len(data) > MAX_BYTES:
            raise _rejection(file, f"it is larger than {MAX_BYTES // 1024} KiB", "make it smaller")
        try:
            return cls(file, data.decode("utf-8-sig"), codec.digest(data))
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise _rejection(file, "it is not UTF-8 text", "save it as UTF-8", line=line) from None

    def values(self) -> Toml:
        """Parse the text as TOML."""
        # The parser's time and memory grow with the square of a key's length.
        if line := self._outline.line_deeper_than(MAX_NESTING):
            raise _rejection(self.file, f"it is nested more than {MAX_NESTING} deep", "flatten it", line=line)
        try:
            return tomllib.loads(self.text)
        except ValueError as error:
            raise self._syntax_error(error) from None

    def parse(self, table: type[SomeTable], values: Toml | None = None) -> SomeTable:
        """Validate the file's values, or the given ones in their place. Relative paths start at the file."""
        context = {"directory": os.path.dirname(os.path.abspath(self.file))}
        try:
            return table.model_validate(self.values() if values is None else values, context=context)
        except pydantic.ValidationError as error:
            findings = parser_errors.explain(table, error.errors(include_url=False))
            raise RejectedFile(self.place(findings)) from None

    def place(self, findings: Iterable[Finding]) -> list[Problem]:
        """Give each finding its file and line."""
        return [Problem(self.file, self._outline.line_of(key), dotted(key), cause, fix) for key, cause, fix in findings]

    def reject_if_any(self, findings: Iterable[Finding]) -> None:
        if problems := self.place(findings):
            raise RejectedFile(problems)

    def _syntax_error(self, error: ValueError) -> RejectedFile:
        """Place tomllib's error, which names its line only in its text. One with no line is at the file's end."""
        cause, _, position = str(error).partition(" (at ")
        number = re.search(r"\d+", position)
        line = int(number.group()) if number else self.text.rstrip().count("\n") + 1
        fix = parser_errors.syntax_fix(self.text.split("\n")[line - 1])
        return _rejection(self.file, f"it is not valid TOML: {cause}", fix, line=line)

    @functools.cached_property
    def _outline(self) -> Outline:
        return Outline(self.text)


def _rejection(file: str, cause: str, fix: str, *, line: int = 1) -> RejectedFile:
    """Reject a file for something that concerns no one key."""
    return RejectedFile([Problem(file, line, "", cause, fix)])
