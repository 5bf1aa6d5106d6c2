"""Finds the recipes and bindings under some paths, reads each once, and pairs them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from reconciler.desired import lowering, recipes
from reconciler.desired.binding import Binding
from reconciler.desired.document import Document, Problem, Rejected
from reconciler.desired.recipe import Recipe
from reconciler.errors import Refusal
from reconciler.model.build import Repository, Tree
from reconciler.model.target import Target
from reconciler.observed import sources

UNSEARCHED = {"node_modules", "target", "__pycache__", "venv"}
# By their text, so that a file that is not valid TOML is still recognised.
RECIPE = re.compile(r"gamecult\.idunn\.target_declaration|^\s*source_stamp_environment\s*=", re.MULTILINE)
BINDING = re.compile(
    r"gamecult\.idunn\.operator_binding|stable_endpoint\s*=|recipe_path\s*=|^\[run\]\s*command", re.MULTILINE
)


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
    for file, named in sorted(dict(_walk(paths)).items()):
        try:
            _read(found, file, named)
        except Rejected as rejection:
            if named or file in found.seen or os.path.basename(file) == "recipe.toml":
                found.seen.add(file)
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


def _walk(paths: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Each file, and whether it must be a recipe or a binding. Elsewhere other TOML is passed over."""
    for top in map(os.path.abspath, paths):
        if not os.path.exists(top):
            raise Refusal(f"there is no {top}")
        for parent, directories, names in os.walk(top):
            directories[:] = [name for name in directories if name[0] != "." and name not in UNSEARCHED]
            files = [name for name in names if name.endswith(".toml") and name[0] != "."]
            only_toml = parent == top and len(files) == sum(name[0] != "." for name in (*names, *directories))
            for name in files:
                yield f"{parent}/{name}", only_toml or os.path.basename(parent) == "bindings"
    yield from ((os.path.abspath(path), True) for path in paths if not os.path.isdir(path))


def _read(found: Survey, file: str, named: bool) -> None:
    document = Document.read(file)
    if RECIPE.search(document.text) or os.path.basename(file) == "recipe.toml":
        found.seen.add(file)
        found.recipes[file] = RecipeFile(document, recipes.read(document))
    elif named or BINDING.search(document.text):
        found.seen.add(file)
        model, name = lowering.read(document)
        found.bindings.append(BindingFile(document, model, lowering.lower(model, name, file)))


def _recipe_of(
    found: Survey, binding: BindingFile, source: Tree | Repository, namesakes: list[RecipeFile]
) -> RecipeFile | None:
    """A checked recipe stands for its repository's, as it is what would be merged there."""
    if isinstance(source, Tree) and (file := sources.recipe_name(source)) in found.seen:
        return found.recipes.get(file)
    if isinstance(source, Tree) and not os.path.isfile(file):
        binding.document.require(
            [(("source", "directory"), f"there is no recipe {file}", "correct it, or `recipe_path`")]
        )
    if isinstance(source, Repository) and len(namesakes) == 1:
        return namesakes[0]
    document = sources.peek(source, binding.target.name)
    if document is None:
        raise Refusal("name the recipe's file too")
    found.seen.add(document.file)
    recipe = RecipeFile(document, recipes.read(document))
    if isinstance(source, Tree):
        found.recipes[document.file] = recipe
    return recipe
