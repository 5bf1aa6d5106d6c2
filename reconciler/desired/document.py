"""Reads a TOML file into a model, and places every problem at its file, line and key."""

import difflib
import functools
import hashlib
import os
import re
import stat
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import pydantic
from pydantic_core import ErrorDetails

from reconciler.errors import Refusal

MOST_BYTES = 256 * 1024
MOST_NESTING = 32

Key = tuple[str | int, ...]
Finding = tuple[Key, str, str]
"""A key, the cause and the fix."""


class Table(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", strict=True, defer_build=True)


class Invalid(ValueError):
    """Raised by a validator."""

    def __init__(self, cause: str, fix: str) -> None:
        self.cause, self.fix = cause, fix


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

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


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
        try:
            # Not blocking, so that a FIFO is refused instead of waited for.
            with open(file, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as source:
                if not stat.S_ISREG(os.fstat(source.fileno()).st_mode):
                    raise _whole(file, "it is not a regular file", "replace it with one")
                return cls.decode(file, source.read(MOST_BYTES + 1))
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
        if len(data) > MOST_BYTES:
            raise _whole(file, f"it is larger than {MOST_BYTES // 1024} KiB", "make it smaller")
        try:
            return cls(file, data.decode("utf-8-sig"), "sha256-" + hashlib.sha256(data).hexdigest())
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise _whole(file, "it is not UTF-8 text", "save it as UTF-8", line) from None

    def values(self) -> dict[str, Any]:
        self._limit_nesting()
        try:
            return tomllib.loads(self.text)
        except ValueError as error:
            cause, _, place = str(error).partition(" (at ")
            lines = self.text.split("\n")
            line = int(found[0]) if (found := re.findall(r"\d+", place)) else len(self.text.rstrip().split("\n"))
            raise _whole(self.file, f"it is not valid TOML: {cause}", _syntax_fix(lines[line - 1]), line) from None

    def parse(self, model: type[M], values: dict[str, Any] | None = None) -> M:
        context = {"directory": os.path.dirname(os.path.abspath(self.file))}
        try:
            return model.model_validate(self.values() if values is None else values, context=context)
        except pydantic.ValidationError as error:
            raise Rejected(self.place(_explain(model, error.errors(include_url=False)))) from None

    def place(self, findings: Iterable[Finding]) -> list[Problem]:
        return [Problem(self.file, self._line(key), dotted(key), cause, fix) for key, cause, fix in findings]

    def require(self, findings: Iterable[Finding]) -> None:
        if problems := self.place(findings):
            raise Rejected(problems)

    def _line(self, key: Key) -> int:
        """The line of the key or, if it is not written, of the nearest table around it."""
        return next((self._lines[key[:n]] for n in range(len(key), 0, -1) if key[:n] in self._lines), 1)

    @functools.cached_property
    def _skeleton(self) -> str:
        """The text without comments, and with strings that can no longer pass for structure."""
        return STRING_OR_COMMENT.sub(
            lambda found: "" if found[0][0] == "#" else re.sub(r"""[^\w\n"'/:-]""", "\0", found[0]), self.text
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

    def _limit_nesting(self) -> None:
        """The parser's time and memory grow with the square of a key's length."""
        if max(self.text.count("."), self.text.count("[") + self.text.count("{")) <= MOST_NESTING:
            return
        depth = dots = 0
        for mark in re.finditer(r"[][{}.,=\n]", self._skeleton):
            depth += (mark[0] in "[{") - (mark[0] in "]}")
            dots = dots + 1 if mark[0] == "." else 0
            if max(depth, dots) > MOST_NESTING:
                line = self._skeleton.count("\n", 0, mark.start()) + 1
                raise _whole(self.file, f"it is nested more than {MOST_NESTING} deep", "flatten it", line)


STRING_OR_COMMENT = re.compile(
    r'"""(?:\\.|[^\\])*?(?:"{3,5}|\Z)|\'\'\'.*?(?:\'{3,5}|\Z)|"(?:\\.|[^"\\\n])*+"?|\'[^\'\n]*+\'?|#[^\n]*', re.DOTALL
)
TYPE_FIXES = {
    "string_type": ("must be a string", "put it in double quotes"),
    "int_type": ("must be a whole number", "write it without quotes"),
    "float_type": ("must be a number", "write it without quotes or a unit"),
    "bool_type": ("must be true or false", "write it without quotes"),
    "list_type": ("must be a list", 'write it as ["one", "two"]'),
    "dict_type": ("must be a table", "write it under its own [header]"),
    "model_type": ("must be a table", "write it under its own [header]"),
    "missing": ("is missing", "add it"),
    "too_short": ("is empty", "give it at least one entry"),
}


def dotted(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".")


def _whole(file: str, cause: str, fix: str, line: int = 1) -> Rejected:
    return Rejected([Problem(file, line, "", cause, fix)])


def _split(key: str) -> Key:
    return tuple(part.strip().strip("\"'").replace("\0", ".") for part in key.split("."))


def _syntax_fix(line: str) -> str:
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return 'replace the curly quotes with straight ones (")'
    if "\r" in line.removesuffix("\r"):
        return "save the file with LF or CRLF line ends, not CR alone"
    if odd := re.search("[\0\u00a0\u200b\ufeff]", line):
        return f"remove the invisible character U+{ord(odd[0]):04X}, and save the file as UTF-8"
    return "correct that line"


def _explain(model: type[Table], errors: list[ErrorDetails]) -> Iterator[Finding]:
    """Say what is wrong without repeating the value, which may be a secret."""
    unknown = {error["loc"]: _suggest(model, error["loc"]) for error in errors if error["type"] == "extra_forbidden"}
    for error in errors:
        key = tuple(part for part in error["loc"] if part != "[key]")
        invalid = error.get("ctx", {}).get("error")
        if isinstance(invalid, Invalid):
            yield key, invalid.cause, invalid.fix
        elif key in unknown:
            meant = unknown[key]
            name = meant and (meant[-1] if meant[:-1] == key[:-1] else dotted(meant))
            yield key, "unknown key", f"did you mean `{name}`?" if meant else "remove it"
        elif error["type"] != "missing" or key not in unknown.values():
            plain = error["msg"].replace("Input should", "must"), "change it"
            yield key, *TYPE_FIXES.get(error["type"], plain)


def _suggest(model: type[Table], key: Key) -> Key | None:
    """The key that was probably meant: a near spelling here, or the same name in another table."""
    root = _schema(model)
    table = root
    for part in key[:-1]:
        entries = table.get("items") or next(iter(table.get("patternProperties", {}).values()), None)
        table = _resolve(root, entries or table["properties"][part])
    name = str(key[-1]).lower()
    known = list(table.get("properties", ()))
    tables = {other: _resolve(root, inner).get("properties", ()) for other, inner in root["properties"].items()}
    if near := difflib.get_close_matches(name, known, 1, 0.65) or [each for each in known if name in each]:
        return (*key[:-1], near[0])
    if name in tables:
        return (name,)
    return next(((other, name) for other, names in tables.items() if name in names), None)


@functools.cache
def _schema(model: type[Table]) -> dict[str, Any]:
    return model.model_json_schema()


def _resolve(root: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    schema = schema.get("anyOf", [schema])[0]
    resolved: dict[str, Any] = root["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    return resolved
