"""Reads a TOML file into a model, and places every problem at its file, line and key."""

import functools
import hashlib
import os
import re
import stat
import tomllib
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

import pydantic

from reconciler import wording
from reconciler.desired.findings import Finding, dotted, explain, syntax_fix
from reconciler.desired.outline import Outline
from reconciler.errors import Refusal

MAX_BYTES = 256 * 1024
MAX_NESTING = 32


class Table(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", strict=True, defer_build=True)


@dataclass(frozen=True)
class Problem:
    file: str
    line: int
    key: str
    cause: str
    fix: str

    @property
    def message(self) -> str:
        return f"{self.key + ': ' if self.key else ''}{self.cause}; {self.fix}"

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"file": wording.encodable(self.file), "message": wording.encodable(self.message)}

    def __str__(self) -> str:
        return f"{wording.one_line(self.file)}:{self.line}: {wording.printable(self.message)}"


class Rejected(Refusal):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(sorted(problems, key=lambda problem: (problem.file, problem.line)))
        super().__init__("\n".join(map(str, self.problems)))


M = TypeVar("M", bound=Table)


@dataclass(frozen=True)
class Document:
    file: str
    text: str
    digest: str = ""
    """Of its exact bytes."""

    @classmethod
    def read(cls, file: str) -> "Document":
        # A binding's name is stored with its target, and the store holds only text.
        if wording.SURROGATES.search(os.path.basename(file)):
            raise _whole(file, "its name is not UTF-8 text", "rename it")
        try:
            # Not blocking, so that a FIFO is refused instead of waited for.
            with open(file, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as source:
                if not stat.S_ISREG(os.fstat(source.fileno()).st_mode):
                    raise _whole(file, "it is not a regular file", "replace it with one")
                return cls.decode(file, source.read(MAX_BYTES + 1))
        except OSError as error:
            raise _whole(file, f"it cannot be read ({error.strerror})", "check its path and mode") from None

    @classmethod
    def for_lines(cls, file: str) -> "Document":
        """The file as it is now, only to place findings in."""
        try:
            return cls.read(file)
        except Rejected:
            return cls(file, "")

    @classmethod
    def decode(cls, file: str, data: bytes) -> "Document":
        if len(data) > MAX_BYTES:
            raise _whole(file, f"it is larger than {MAX_BYTES // 1024} KiB", "make it smaller")
        try:
            return cls(file, data.decode("utf-8-sig"), "sha256-" + hashlib.sha256(data).hexdigest())
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise _whole(file, "it is not UTF-8 text", "save it as UTF-8", line) from None

    def values(self) -> dict[str, Any]:
        # The parser's time and memory grow with the square of a key's length.
        if deep := self._outline.line_deeper_than(MAX_NESTING):
            raise _whole(self.file, f"it is nested more than {MAX_NESTING} deep", "flatten it", deep)
        try:
            return tomllib.loads(self.text)
        except ValueError as error:
            cause, _, place = str(error).partition(" (at ")
            lines = self.text.split("\n")
            line = int(found[0]) if (found := re.findall(r"\d+", place)) else len(self.text.rstrip().split("\n"))
            raise _whole(self.file, f"it is not valid TOML: {cause}", syntax_fix(lines[line - 1]), line) from None

    def parse(self, model: type[M], values: dict[str, Any] | None = None) -> M:
        context = {"directory": os.path.dirname(os.path.abspath(self.file))}
        try:
            return model.model_validate(self.values() if values is None else values, context=context)
        except pydantic.ValidationError as error:
            raise Rejected(self.place(explain(model, error.errors(include_url=False)))) from None

    def place(self, findings: Iterable[Finding]) -> list[Problem]:
        return [Problem(self.file, self._outline.line_of(key), dotted(key), cause, fix) for key, cause, fix in findings]

    def require(self, findings: Iterable[Finding]) -> None:
        if problems := self.place(findings):
            raise Rejected(problems)

    @functools.cached_property
    def _outline(self) -> Outline:
        return Outline(self.text)


def _whole(file: str, cause: str, fix: str, line: int = 1) -> Rejected:
    return Rejected([Problem(file, line, "", cause, fix)])
