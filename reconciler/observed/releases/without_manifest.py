"""Judges a release that has no manifest, as those of the first version have none.

The evidence is the plan's digest and the tree itself. The digest is of the source, so two things have
to be undone before it can be compared. What an app added is left out: it is writable, and nothing
sealed is. And a virtual environment gets back the paths that it had in the source.

Where the digest cannot settle it, a file counts as edited if it is newer than its directory.
"""

import hashlib
import os
import re
import shlex
import stat

from reconciler.model.build import BuildPlan
from reconciler.model.record import Release
from reconciler.observed.releases import manifests, trees
from reconciler.observed.releases.manifests import Manifest
from reconciler.observed.releases.trees import Entry, Rules

VENV_FILE = re.compile(r"(?P<venv>.*?)(bin/[^/]+|lib[^/]*/[^/]+/site-packages/([^/]+\.pth|__editable__[^/]+\.py))")
LAUNCHER = re.compile(rb"#!/bin/sh\n'''exec' (?P<python>.+) \"\$0\" \"\$@\"\n' '''\n")
UNNAMED = "."
"""Stands for a difference that the digest shows, but cannot place."""


def changes(release: Release, release_path: str, top: str, rules: Rules) -> list[str]:
    """The paths in which the directory `top` differs from what was sealed."""
    entries = _sealed_entries(release_path)
    sealed = manifests.describe(entry for entry in entries if not trees.is_cache(entry.relative))
    for relative, data in _originals(entries, release_path, release.target.directory or top).items():
        sealed[relative] = sealed[relative]._replace(content=hashlib.sha256(data).hexdigest(), size=len(data))
    changed = manifests.changes(sealed, trees.content(top, rules))
    if _has_digest(release, list(trees.walk(top, rules)), {}):
        # The bytes are the ones that were sealed, whatever has become of the release.
        return [relative for relative in changed if _mode_may_differ(sealed, top, relative)]
    return changed or alterations(release, release_path)


def alterations(release: Release, release_path: str) -> list[str]:
    """The paths that the release no longer holds as they were sealed."""
    entries = _sealed_entries(release_path)
    if release.target.build:
        return _altered_artifacts(release, release.target.build, release_path) or _edited(entries)
    if release.target.directory is None:
        return []
    directory = release.target.directory
    spellings = {directory, os.path.realpath(directory)}
    originals = [_originals(entries, release_path, spelling) for spelling in spellings]
    if any(_has_digest(release, entries, each) for each in originals):
        return []
    mixed_spellings = len(spellings) > 1 and any(originals)
    if mixed_spellings or _cache_was_written(entries):
        return _edited(entries)
    return _edited(entries) or [UNNAMED]


def _sealed_entries(release_path: str) -> list[Entry]:
    def was_added(relative: str, entry: os.DirEntry[str]) -> bool:
        if entry.is_symlink():
            return False
        if entry.is_dir():
            # An owner has to make a sealed directory writable to add to it, so look at what it holds.
            return _is_writable(entry.path) and all(_is_writable(each.path) for each in trees.walk(entry.path))
        return _is_writable(entry.path) or not entry.is_file()

    return list(trees.walk(release_path, Rules(skips=was_added)))


def _is_writable(path: str) -> bool:
    mode = os.lstat(path).st_mode
    return bool(mode & stat.S_IWUSR) and not stat.S_ISLNK(mode)


def _has_digest(release: Release, entries: list[Entry], substitutes: dict[str, bytes]) -> bool:
    """The first version counted Python's caches, and later ones do not."""
    if release.artifact == f"sha256-{trees.digest(entries, substitutes)}":
        return True
    uncached = [entry for entry in entries if not trees.is_cache(entry.relative)]
    return len(uncached) < len(entries) and release.artifact == f"sha256-{trees.digest(uncached, substitutes)}"


def _originals(entries: list[Entry], release_path: str, directory: str) -> dict[str, bytes]:
    """What each file that was rewritten to name the release held in `directory`. The home may have moved since."""
    name = os.fsencode(os.path.basename(release_path))
    here, anywhere = re.escape(os.fsencode(release_path)), rb"(?<![\w./-])/[^\n'\"=:]*?/" + name
    mention = re.compile(here + b"|" + anywhere)
    originals = {}
    for entry in entries:
        found = VENV_FILE.fullmatch(entry.relative)
        if entry.kind != "file" or not found or not os.path.exists(f"{release_path}/{found['venv']}pyvenv.cfg"):
            continue
        with trees.Reader(entry.path) as reader:
            data = next(reader.chunks(), b"")
        if name in data:
            launcher = LAUNCHER.match(data)
            if launcher and _was_a_shebang(directory, launcher["python"]):
                python = shlex.split(os.fsdecode(launcher["python"]))[0]
                data = os.fsencode(f"#!{python}\n") + data[launcher.end() :]
            originals[entry.relative] = mention.sub(lambda _: os.fsencode(directory), data)
    return originals


def _was_a_shebang(directory: str, python: bytes) -> bool:
    """pip and uv write such a launcher themselves, for a path that no shebang could hold."""
    return " " not in directory and len(directory) < 100 and not python.startswith(b'"')


def _mode_may_differ(sealed: Manifest, top: str, relative: str) -> bool:
    path = f"{top}/{relative}"
    if os.path.islink(path) or not os.path.isfile(path):
        return False
    return relative not in sealed or sealed[relative].executable != trees.is_executable(os.stat(path).st_mode)


def _cache_was_written(entries: list[Entry]) -> bool:
    """Whether the app may have replaced a compiled file that the digest counted."""
    caches = [entry.path for entry in entries if entry.kind == "dir" and trees.is_cache(entry.relative)]
    return any(_is_writable(each.path) for cache in caches for each in trees.walk(cache))


def _edited(entries: list[Entry]) -> list[str]:
    """A file keeps its source's time, which is before its directory was filled."""
    edited = []
    for entry in entries:
        if entry.kind == "file" and not trees.is_cache(entry.relative):
            filled = os.stat(os.path.dirname(entry.path)).st_mtime
            if os.lstat(entry.path).st_mtime > filled:
                edited.append(entry.relative)
    return sorted(edited)


def _altered_artifacts(release: Release, build: BuildPlan, release_path: str) -> list[str]:
    """Of a recipe's artifacts, only the program and those that are pinned have a known digest."""
    altered = []
    for artifact in build.artifacts:
        path = f"{release_path}/{artifact.destination}"
        expected = (
            release.artifact.removeprefix("sha256-") if artifact.destination == build.program else artifact.sha256
        )
        if not os.path.exists(path) or (expected and expected != _artifact_digest(path)):
            altered.append(artifact.destination)
    return sorted(altered)


def _artifact_digest(path: str) -> str:
    return trees.digest(_sealed_entries(path)) if os.path.isdir(path) else trees.file_digest(path)
