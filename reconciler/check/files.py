"""Finds the recipes and bindings under some paths, reads each once, and pairs them."""

import codecs
import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from reconciler.desired import apply_recipe, to_target
from reconciler.desired.binding import Binding
from reconciler.desired.document import MAX_BYTES, Document, Problem, Rejected
from reconciler.desired.recipe_schema import Recipe
from reconciler.errors import Refusal
from reconciler.model.build import Repository, Tree
from reconciler.model.target import Target
from reconciler.observed.releases import sources

UNSEARCHED = {"node_modules", "target", "__pycache__", "venv"}
FOREIGN = {"Cargo.toml", "pyproject.toml", "cbindgen.toml", "uniffi.toml", "rustfmt.toml", "rust-toolchain.toml"}
"""Other tools' files, which a directory called `bindings` often holds."""
# By their text, so that a file that is not valid TOML is still recognised.
RECIPE = re.compile(rb"^[ \t]*(schema\W+gamecult\.idunn\.target_declaration|source_stamp_environment *=)", re.MULTILINE)
BINDING = re.compile(
    rb"""^[ \t]*(
        schema\W+gamecult\.idunn\.operator_binding
        | (route\W+)?stable_endpoint[ ]*= | (run\W+command | source\W+directory | repository\W+origin)[ ]*=
        | \[run\] (.*\n(?![ \t]*\[))+? [ \t]*command[ ]*=
        | \[source\] (.*\n(?![ \t]*\[))+? [ \t]*(directory|recipe_path)[ ]*=
        | \[repository\] (.*\n(?![ \t]*\[))+? [ \t]*origin[ ]*=
    )""",
    re.MULTILINE | re.VERBOSE,
)

NEAR_MISS = re.compile(r"(?!.*\.toml$)[^.].*\.(?i:toml(\.txt)?)")
Kind = Literal["recipe", "binding"]


@dataclass(frozen=True)
class RecipeFile:
    document: Document
    model: Recipe


@dataclass
class BindingFile:
    document: Document
    model: Binding
    target: Target
    recipe: RecipeFile | None = None


@dataclass
class Survey:
    seen: set[str] = field(default_factory=set)
    recipes: dict[str, RecipeFile] = field(default_factory=dict)
    bindings: list[BindingFile] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    notes: list[dict[str, str]] = field(default_factory=list)

    def note(self, file: str, message: str) -> None:
        self.notes.append({"file": file, "message": message})


def survey(paths: Sequence[str]) -> Survey:
    found = Survey()
    for file, kind in sorted(dict(_walk(paths, found)).items()):
        found.seen.add(file)
        try:
            _read(found, Document.read(file), kind)
        except Rejected as rejection:
            found.problems += rejection.problems
    by_target = defaultdict(list)
    for recipe in found.recipes.values():
        by_target[recipe.model.target].append(recipe)
    for binding in found.bindings:
        try:
            if source := binding.target.source:
                binding.recipe = _recipe_of(found, binding, source, by_target[binding.target.name])
        except Rejected as rejection:
            found.problems += rejection.problems
        except Refusal as refusal:
            found.note(binding.document.file, f"it was checked without its recipe: {refusal}")
    return found


def _walk(paths: Sequence[str], found: Survey) -> Iterator[tuple[str, Kind]]:
    for top in map(os.path.abspath, paths):
        if not os.path.exists(top):
            raise Refusal(f"there is no {top}")
        if not os.path.isdir(top):
            yield top, _kind(top) or "binding"
        for parent, directories, names in os.walk(top):
            directories[:] = [name for name in directories if name[0] != "." and name not in UNSEARCHED]
            for path in (f"{parent}/{name}" for name in names if NEAR_MISS.fullmatch(name)):
                found.note(path, "it is ignored, as its name does not end in .toml")
            yield from _sort_out(parent, [name for name in names if name[0] != "."], parent == top and not directories)


def _sort_out(directory: str, names: list[str], asked: bool) -> Iterator[tuple[str, Kind]]:
    """In a bindings directory every TOML file counts, as it will on the host. Elsewhere, other TOML is passed over."""
    files = [f"{directory}/{name}" for name in names if name.endswith(".toml") and name not in FOREIGN]
    kinds = {file: _kind(file) for file in files}
    only_toml = len(files) == sum(not name.endswith((".md", ".in")) for name in names)
    all_count = only_toml and (asked or "binding" in kinds.values())
    for file, kind in kinds.items():
        if os.path.basename(directory) == "bindings":
            yield file, "binding"
        elif kind or all_count:
            yield file, kind or "binding"


def _kind(file: str) -> Kind | None:
    text = b""
    if os.path.isfile(file):
        with contextlib.suppress(OSError), open(file, "rb") as source:
            text = source.read(MAX_BYTES).removeprefix(codecs.BOM_UTF8)
    if RECIPE.search(text) or file.endswith("/idunn/recipe.toml"):
        return "recipe"
    return "binding" if BINDING.search(text) else None


def _read(found: Survey, document: Document, kind: Kind) -> None:
    if kind == "recipe":
        found.recipes[document.file] = RecipeFile(document, apply_recipe.read(document))
    else:
        model, name = to_target.read(document)
        found.bindings.append(BindingFile(document, model, to_target.lower(model, name, document.file)))


def _recipe_of(
    found: Survey, binding: BindingFile, source: Tree | Repository, namesakes: list[RecipeFile]
) -> RecipeFile | None:
    """A checked recipe stands for its repository's, as it is what would be merged there."""
    if isinstance(source, Tree):
        if (file := sources.recipe_name(source)) in found.seen:
            return found.recipes.get(file)
        if not os.path.isfile(file):
            missing = ("source", "directory"), f"there is no recipe {file}", "correct it, or `recipe_path`"
            binding.document.require([missing])
    if isinstance(source, Repository) and len(namesakes) == 1:
        return namesakes[0]
    document = sources.peek(source, binding.target.name)
    if document is None:
        raise Refusal("name the recipe's file too")
    found.seen.add(document.file)
    recipe = RecipeFile(document, apply_recipe.read(document))
    if isinstance(source, Tree):
        found.recipes[document.file] = recipe
    return recipe
