"""Reads the recipes as they were at the commit that `--base` names."""

import contextlib
import os
from collections.abc import Sequence

from reconciler.check.files import CheckedFiles
from reconciler.desired import apply_recipe
from reconciler.desired.recipe_schema import Recipe
from reconciler.errors import Refusal
from reconciler.linux import access, gitdirs
from reconciler.linux.git import Git
from reconciler.observed.releases import sources


def changed_recipes(base: str, checked: CheckedFiles, paths: Sequence[str]) -> dict[str, Recipe | None]:
    """Return what each recipe that was changed or deleted was at `base`, by its path. None if it was no valid one."""
    git = _git_around(paths[0])
    if not git.succeeds("rev-parse", "--verify", "--end-of-options", f"{base}^{{commit}}"):
        raise Refusal(f"--base {base} is no commit of the repository at {git.directory}; fetch it first")
    checked_as = {os.path.realpath(file): file for file in checked.recipes}
    searched = tuple(f"{os.path.realpath(path)}/" for path in paths)
    earlier: dict[str, Recipe | None] = {}
    for name in _changed_toml_files(git, base):
        path = f"{git.directory}/{name}"
        was_deleted = path.startswith(searched) and not os.path.exists(path)
        if path in checked_as:
            earlier[checked_as[path]] = _recipe_at(git, base, name)
        elif was_deleted and (recipe := _recipe_at(git, base, name)):
            earlier[path] = recipe
    _follow_moves(earlier, checked)
    return earlier


def _changed_toml_files(git: Git, base: str) -> list[str]:
    """Return those that differ from `base` or are untracked, relative to the working tree."""
    listing = git.run("diff", "--name-only", "--no-renames", "-z", base, "--", "*.toml")
    listing += git.run("ls-files", "--others", "-z", "--exclude-standard", "--", "*.toml")
    return [os.fsdecode(name) for name in listing.split(b"\0") if name]


def _recipe_at(git: Git, base: str, name: str) -> Recipe | None:
    with contextlib.suppress(Refusal):
        return apply_recipe.read(sources.committed(git, base, name, f"{git.directory}/{name}"))
    return None


def _follow_moves(earlier: dict[str, Recipe | None], checked: CheckedFiles) -> None:
    """Let a new file continue a deleted one of the same target, so that moving a recipe hides no change."""
    deleted = {recipe.target: file for file, recipe in earlier.items() if recipe and file not in checked.recipes}
    new_files = [file for file, recipe in earlier.items() if recipe is None]
    for file in new_files:
        if former_file := deleted.pop(checked.recipes[file].parsed.target, None):
            earlier[file] = earlier.pop(former_file)


def _git_around(path: str) -> Git:
    """Return a git in the working tree that holds the path, which runs as that repository's owner."""
    top = gitdirs.working_tree(path if os.path.isdir(path) else os.path.dirname(os.path.abspath(path)))
    directory = gitdirs.find(top) if top else None
    if top is None or directory is None:
        raise Refusal(f"--base needs a git repository, and {os.path.abspath(path)} is in none")
    owner = gitdirs.owner(directory)
    if owner and (closed := access.barrier(top, owner)):
        raise Refusal(
            f"git runs as the owner of {top}, {owner.name}, to whom {closed} is closed; "
            "open that with `chmod o+x`, or move the repository"
        )
    git = Git(top, owner, git_directory=".git")
    git.run("rev-parse", "--git-dir")  # If git cannot open it, its own message says why.
    return git
