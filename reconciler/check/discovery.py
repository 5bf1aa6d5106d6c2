"""Finds the recipes and bindings under some paths, among all the other TOML that a repository holds."""

import codecs
import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from reconciler.desired.document import MAX_BYTES
from reconciler.errors import Refusal

Kind = Literal["recipe", "binding"]

UNSEARCHED = {"node_modules", "target", "__pycache__", "venv"}
FOREIGN = {"Cargo.toml", "pyproject.toml", "cbindgen.toml", "uniffi.toml", "rustfmt.toml", "rust-toolchain.toml"}
"""Other tools' files, which a directory called `bindings` often holds."""
NEAR_MISS = re.compile(r"(?!.*\.toml$)[^.].*\.(?i:toml(\.txt)?)")
"""A name such as `WEB.TOML` or `web.toml.txt`."""

# Files are told apart by their text, so that one that is not valid TOML is still recognised.
RECIPE = re.compile(rb"^[ \t]*(schema\W+gamecult\.idunn\.target_declaration|source_stamp_environment *=)", re.MULTILINE)
BINDING = re.compile(
    rb"""^[ \t]*(
        schema\W+gamecult\.idunn\.operator_binding
        | (route\W+)?stable_endpoint[ ]*= | (run\W+command | source\W+directory | repository\W+origin)[ ]*=
        # A table's header, and its telling key before the next header.
        | \[run\] (.*\n(?![ \t]*\[))+? [ \t]*command[ ]*=
        | \[source\] (.*\n(?![ \t]*\[))+? [ \t]*(directory|recipe_path)[ ]*=
        | \[repository\] (.*\n(?![ \t]*\[))+? [ \t]*origin[ ]*=
    )""",
    re.MULTILINE | re.VERBOSE,
)


@dataclass
class Discovered:
    kinds: dict[str, Kind] = field(default_factory=dict)
    """By each file's absolute path."""
    near_misses: list[str] = field(default_factory=list)
    """Files that were probably meant to count, but whose names do not end in `.toml`."""


def discover(paths: Sequence[str]) -> Discovered:
    """Search these files and directories. A file that is named counts as a binding unless it looks like a recipe."""
    discovered = Discovered()
    for top in map(os.path.abspath, paths):
        if not os.path.exists(top):
            raise Refusal(f"there is no {top}")
        if not os.path.isdir(top):
            discovered.kinds[top] = _looks_like(top) or "binding"
        for directory, subdirectories, names in os.walk(top):
            subdirectories[:] = [name for name in _visible(subdirectories) if name not in UNSEARCHED]
            discovered.near_misses += [f"{directory}/{name}" for name in names if NEAR_MISS.fullmatch(name)]
            is_named_leaf = directory == top and not subdirectories
            discovered.kinds |= _kinds_in(directory, _visible(names), is_named_leaf=is_named_leaf)
    return discovered


def _visible(names: list[str]) -> list[str]:
    return [name for name in names if not name.startswith(".")]


def _kinds_in(directory: str, names: list[str], *, is_named_leaf: bool) -> dict[str, Kind]:
    """Return the files of one directory that count.

    In a bindings directory every TOML file does, as it will on the host. That is one called `bindings`, or one with
    only TOML in it that either holds a binding, or was named on the command line and has no subdirectory.
    """
    files = [f"{directory}/{name}" for name in names if name.endswith(".toml") and name not in FOREIGN]
    if os.path.basename(directory) == "bindings":
        return dict.fromkeys(files, "binding")
    recognised = {file: kind for file in files if (kind := _looks_like(file))}
    besides_docs = [name for name in names if not name.endswith((".md", ".in"))]
    holds_only_toml = len(files) == len(besides_docs)
    if holds_only_toml and (is_named_leaf or "binding" in recognised.values()):
        return {file: recognised.get(file, "binding") for file in files}
    return recognised


def _looks_like(file: str) -> Kind | None:
    text = b""
    if os.path.isfile(file):
        with contextlib.suppress(OSError), open(file, "rb") as source:
            text = source.read(MAX_BYTES).removeprefix(codecs.BOM_UTF8)
    if RECIPE.search(text) or file.endswith("/idunn/recipe.toml"):
        return "recipe"
    return "binding" if BINDING.search(text) else None
