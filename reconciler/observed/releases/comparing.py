"""Compares a sealed release with its source, and with what it was. All of it reads only, and blocks."""

import os

from reconciler.errors import Refusal, describe
from reconciler.home import Home
from reconciler.model.record import Release
from reconciler.model.target import Target
from reconciler.observed.releases import manifests, trees, without_manifest
from reconciler.observed.releases.without_manifest import UNNAMED


def path_of(home: Home, release: Release) -> str:
    return home.release(release.target.name, release.target.workload, release.directory_id)


def changed_files(home: Home, target: Target, release: Release) -> list[str]:
    """The sorted paths in which the target's directory now differs from what was sealed for the plan.

    Times and Python's caches do not count. What cannot be compared counts as changed, and where no
    path can be named for that, the answer is `["."]`.
    """
    if target.directory is None:
        return []
    rules = trees.source_rules(home, target, target.directory)
    manifest = manifests.load(home, release.target.name, release.directory_id)
    try:
        if manifest is None:
            return without_manifest.changes(release, path_of(home, release), target.directory, rules)
        return manifests.changes(manifest, trees.content(target.directory, rules))
    except (OSError, Refusal):
        return [UNNAMED]


def source_digest(home: Home, target: Target) -> str:
    """What sealing the target now would give as `Plan.artifact`. Executable bits are no part of it."""
    if target.source:
        raise Refusal(f"{target.name} is built from a recipe, so only a build can tell its digest")
    if target.directory is None:
        return target.digest
    rules = trees.source_rules(home, target, target.directory)
    try:
        return f"sha256-{trees.digest(trees.content(target.directory, rules))}"
    except OSError as error:
        raise Refusal(f"its directory cannot be read: {describe(error)}") from None


def alteration(home: Home, release: Release) -> str | None:
    """A phrase that says how the plan's release differs from what was sealed. None if it does not."""
    release_path = path_of(home, release)
    if not os.path.isdir(release_path):
        return f"{release_path} is gone"
    manifest = manifests.load(home, release.target.name, release.directory_id)
    try:
        if manifest is None:
            altered = without_manifest.alterations(release, release_path)
        else:
            # Python replaces a stale compiled file if it may. Only a recipe's manifest lists those.
            altered = [each for each in manifests.alterations(manifest, release_path) if not trees.is_cache(each)]
    except (OSError, Refusal) as error:
        return f"{release_path} cannot be read ({describe(error)})"
    if not altered:
        return None
    what = "a file" if altered == [UNNAMED] else manifests.named(altered)
    return f"{what} changed in {release_path} after it was sealed"
