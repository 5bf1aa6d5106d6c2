"""Walks a tree, in the order of Idunn's artifact digest.

The copier and everything that compares a directory with a release use this one walk, so they cannot
disagree on what is left out or on where a link leads.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from reconciler.errors import Refusal

MAX_DEPTH = 200
PYTHON_CACHE = "__pycache__"


class TreeEntry(NamedTuple):
    """One directory, file or symlink below the top of a tree."""

    relative: str
    """Its path from the top."""
    path: str
    kind: Literal["dir", "file", "link"]
    link_text: str = ""
    """What a link says in the copy."""


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How a tree is read. Each callback gets a path from the top. By default the tree is read as it is."""

    skips: Callable[[str, os.DirEntry[str]], bool] = lambda relative, entry: False
    """Whether to leave something out, with all that it holds."""
    link_text: Callable[[str, str], str] = lambda relative, text: text
    """What a link with this text is to say in the copy."""
    is_incidental: Callable[[str], bool] = lambda relative: False
    """Whether something is copied without counting as content, so that neither digest nor manifest has it."""


AS_IT_IS = Rules()


def is_python_cache(relative: str) -> bool:
    """Whether this is Python's compiled code, which appears and changes whenever the app is run."""
    # The first test only spares most paths the split.
    return PYTHON_CACHE in relative and PYTHON_CACHE in relative.split("/")


def walk(top: str, rules: Rules = AS_IT_IS) -> Iterator[TreeEntry]:
    """Yield every entry below `top`, each directory just before what it holds. No link is followed."""
    return _walk(top, rules, prefix="")


def walk_content(top: str, rules: Rules) -> Iterator[TreeEntry]:
    """Yield the same as `walk`, without what is incidental."""

    def skips(relative: str, entry: os.DirEntry[str]) -> bool:
        return rules.is_incidental(relative) or rules.skips(relative, entry)

    return walk(top, Rules(skips=skips, link_text=rules.link_text))


def _walk(directory: str, rules: Rules, prefix: str) -> Iterator[TreeEntry]:
    if prefix.count("/") > MAX_DEPTH:
        raise Refusal(f"{directory} is nested more than {MAX_DEPTH} directories deep")
    with os.scandir(directory) as listing:
        entries = sorted(listing, key=lambda entry: os.fsencode(entry.name))
    for entry in entries:
        relative = prefix + entry.name
        if rules.skips(relative, entry):
            continue
        if entry.is_symlink():
            yield TreeEntry(relative, entry.path, "link", rules.link_text(relative, os.readlink(entry.path)))
        elif entry.is_dir():
            yield TreeEntry(relative, entry.path, "dir")
            yield from _walk(entry.path, rules, f"{relative}/")
        else:
            yield TreeEntry(relative, entry.path, "file")
