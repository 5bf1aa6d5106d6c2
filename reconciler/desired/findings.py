"""What is wrong with a file, as a key, a cause and a fix. The parsers' own errors are put in those terms."""

import difflib
import functools
import re
from collections.abc import Iterator
from typing import Any

import pydantic
from pydantic_core import ErrorDetails

from reconciler import wording

Key = tuple[str | int, ...]
Finding = tuple[Key, str, str]
"""A key, the cause and the fix."""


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


class Invalid(ValueError):
    """Raised by a validator."""

    def __init__(self, cause: str, fix: str) -> None:
        self.cause, self.fix = cause, fix


def dotted(key: Key) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)
    return wording.one_line("".join(parts).lstrip("."))


def syntax_fix(line: str) -> str:
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return 'replace the curly quotes with straight ones (")'
    if "\r" in line.removesuffix("\r"):
        return "save the file with LF or CRLF line ends, not CR alone"
    if odd := re.search("[\0\u00a0\u200b\ufeff]", line):
        return f"remove the invisible character U+{ord(odd[0]):04X}, and save the file as UTF-8"
    if re.search(r"=\s*(True|False|TRUE|FALSE)\b", line):
        return "write true and false in lower case"
    return "remove the Markdown fence" if line.lstrip().startswith("```") else "correct that line"


def explain(model: type[pydantic.BaseModel], errors: list[ErrorDetails]) -> Iterator[Finding]:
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


def _suggest(model: type[pydantic.BaseModel], key: Key) -> Key | None:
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
def _schema(model: type[pydantic.BaseModel]) -> dict[str, Any]:
    return model.model_json_schema()


def _resolve(root: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    schema = schema.get("anyOf", [schema])[0]
    resolved: dict[str, Any] = root["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    return resolved
