"""A target's recipe, as far as it can be seen without fetching anything."""

import contextlib
import hashlib
import os

from reconciler.desired import apply_recipe
from reconciler.desired.document import MAX_BYTES, Document
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.linux.git import Failed, Git
from reconciler.model.build import Repository, Tree
from reconciler.model.target import Target

UNKNOWN = "unknown"
"""Stands for the revision, which only a fetch settles."""


def is_local(origin: str) -> bool:
    return origin.startswith("/")


def clone_of(home: Home, name: str, repository: Repository) -> str:
    return (
        repository.checkout or f"{home.builds(name)}/git-{hashlib.sha256(repository.origin.encode()).hexdigest()[:12]}"
    )


def head_of(name: str) -> str:
    """The ref that a target's fetches go to. Targets may share a checkout."""
    return f"refs/reconcile/{name.encode().hex()}"


def recipe_name(source: Tree | Repository) -> str:
    return f"{source.directory}/{source.recipe_path}" if isinstance(source, Tree) else source.recipe_path


def peek(source: Tree | Repository, name: str, home: Home | None = None) -> Document | None:
    """None for a remote repository that has not been fetched. One that has may have moved on since."""
    if isinstance(source, Tree):
        return Document.read(recipe_name(source))
    if is_local(source.origin):
        return _in_local_origin(source)
    if home is None or not os.path.isdir(clone := clone_of(home, name, source)):
        return None
    try:
        return committed(Git.reading(clone), source.pinned or head_of(name), source.recipe_path, recipe_name(source))
    except Refusal:
        return None


def _in_local_origin(source: Repository) -> Document:
    git, revision = Git.reading(source.origin), source.pinned or source.ref
    try:
        return committed(git, revision, source.recipe_path, recipe_name(source))
    except Failed as failure:
        if not git.succeeds("rev-parse", "--git-dir"):
            who = f"its owner, {git.user.name}," if git.user else "this user"
            raise Refusal(f"{failure}; make sure that {who} can read all of {source.origin}") from None
        key = "pinned_revision" if source.pinned else "admitted_ref"
        raise Refusal(
            f"{source.origin} has no {revision}, or only part of it, as a shallow or partial clone may; "
            f"push or fetch it there, or correct `{key}`"
        ) from None


def completed(target: Target, home: Home) -> Target:
    """With what its recipe adds, if that can be seen and is in order. A deploy says why if it is not."""
    with contextlib.suppress(Refusal):
        if target.source and (recipe := peek(target.source, target.name, home)):
            return apply_recipe.complete(target, recipe, UNKNOWN)
    return target


def committed(git: Git, revision: str, path: str, name: str) -> Document:
    """Return a TOML file as it is in a commit. Its problems are reported under `name`."""
    return Document.decode(name, git.read_file(revision, path, MAX_BYTES))
