"""Judges a release that has no manifest: one that the first version sealed, or whose manifest was lost.

The evidence is the release's `artifact` digest and the tree itself. The digest is of the source, so two things
have to be undone before it can be compared. What an app added is left out: it is writable, and nothing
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
from reconciler.observed.releases import digests, manifests, trees
from reconciler.observed.releases.manifests import Manifest
from reconciler.observed.releases.regular_files import RegularFile, is_executable
from reconciler.observed.releases.trees import Rules, TreeEntry
from reconciler.wire import codec

VENV_FILE = re.compile(r"(?P<venv>.*?)(bin/[^/]+|lib[^/]*/[^/]+/site-packages/([^/]+\.pth|__editable__[^/]+\.py))")
"""The files of a virtual environment in which the first version put the release's path for the source's."""
LAUNCHER = re.compile(rb"#!/bin/sh\n'''exec' (?P<python>.+) \"\$0\" \"\$@\"\n' '''\n")
"""Three lines that start Python where its path does not fit in a shebang."""
UNKNOWN_PATH = "."
"""Stands for a difference that the digest shows, but cannot place."""


def changes(release: Release, release_path: str, directory: str, rules: Rules) -> list[str]:
    """Return the paths in which the source `directory` differs from what was sealed."""
    sealed = _reconstruct_manifest(release_path, release.target.directory or directory)
    changed = manifests.changes(sealed, trees.walk_content(directory, rules))
    if _has_digest(release, list(trees.walk(directory, rules)), substitutes={}):
        # The bytes are the ones that were sealed, whatever has become of the release.
        return [relative for relative in changed if _mode_may_differ(sealed, directory, relative)]
    return changed or alterations(release, release_path)


def alterations(release: Release, release_path: str) -> list[str]:
    """Return the paths that the release no longer holds as they were sealed."""
    entries = _sealed_entries(release_path)
    if release.target.build:
        return _altered_artifacts(release, release.target.build, release_path) or _edited_files(entries)
    directory = release.target.directory
    if directory is None:
        return []
    # A virtual environment may have named the source by either of these.
    spellings = {directory, os.path.realpath(directory)}
    guesses = [_original_contents(entries, release_path, spelling) for spelling in spellings]
    if any(_has_digest(release, entries, substitutes=guess) for guess in guesses):
        return []
    may_mix_spellings = len(spellings) > 1 and any(guesses)
    if may_mix_spellings or _cache_was_written(entries):
        return _edited_files(entries)  # An intact release would have another digest too.
    return _edited_files(entries) or [UNKNOWN_PATH]


def _reconstruct_manifest(release_path: str, directory: str) -> Manifest:
    """Work out, from a release's files, the manifest of the source `directory` that they came from."""
    entries = _sealed_entries(release_path)
    manifest = manifests.describe(_without_caches(entries))
    for relative, data in _original_contents(entries, release_path, directory).items():
        manifest[relative] = manifest[relative]._replace(content=hashlib.sha256(data).hexdigest(), size=len(data))
    return manifest


def _sealed_entries(release_path: str) -> list[TreeEntry]:
    """Walk a release, leaving out what its app has added."""
    return list(trees.walk(release_path, Rules(skips=_was_added)))


def _was_added(relative: str, entry: os.DirEntry[str]) -> bool:
    if entry.is_symlink():
        return False
    if entry.is_dir():
        # An owner has to make a sealed directory writable to add to it, so look at what it holds.
        return _is_writable(entry.path) and all(_is_writable(inner.path) for inner in trees.walk(entry.path))
    return _is_writable(entry.path) or not entry.is_file()


def _is_writable(path: str) -> bool:
    mode = os.lstat(path).st_mode
    return bool(mode & stat.S_IWUSR) and not stat.S_ISLNK(mode)


def _without_caches(entries: list[TreeEntry]) -> list[TreeEntry]:
    return [entry for entry in entries if not trees.is_python_cache(entry.relative)]


def _has_digest(release: Release, entries: list[TreeEntry], *, substitutes: dict[str, bytes]) -> bool:
    """Whether the entries give the release's digest, with Python's caches or without.

    The first version counted the caches, and later ones do not.
    """
    if release.artifact == codec.labelled(digests.of_tree(entries, substitutes)):
        return True
    uncached = _without_caches(entries)
    return len(uncached) < len(entries) and release.artifact == codec.labelled(digests.of_tree(uncached, substitutes))


def _original_contents(entries: list[TreeEntry], release_path: str, directory: str) -> dict[str, bytes]:
    """Return what each file that was rewritten to name the release held in the source `directory`."""
    release_name = os.fsencode(os.path.basename(release_path))
    at_this_place = re.escape(os.fsencode(release_path))
    at_any_place = rb"(?<![\w./-])/[^\n'\"=:]*?/" + release_name  # The home may have moved since.
    mention = re.compile(at_this_place + b"|" + at_any_place)
    originals = {}
    for entry in entries:
        if not _is_venv_file(entry, release_path):
            continue
        with RegularFile(entry.path) as file:
            data = next(file.chunks(), b"")
        if release_name in data:
            originals[entry.relative] = mention.sub(lambda _: os.fsencode(directory), _with_shebang(data, directory))
    return originals


def _is_venv_file(entry: TreeEntry, release_path: str) -> bool:
    match = VENV_FILE.fullmatch(entry.relative)
    if entry.kind != "file" or not match:
        return False
    return os.path.exists(f"{release_path}/{match['venv']}pyvenv.cfg")


def _with_shebang(script: bytes, directory: str) -> bytes:
    """Turn a launcher that the sealing wrote back into the shebang that it replaced."""
    launcher = LAUNCHER.match(script)
    if not launcher:
        return script
    # pip and uv write such a launcher themselves, for a path that no shebang could hold.
    came_from_the_source = " " in directory or len(directory) >= 100 or launcher["python"].startswith(b'"')
    if came_from_the_source:
        return script
    python = shlex.split(os.fsdecode(launcher["python"]))[0]
    return os.fsencode(f"#!{python}\n") + script[launcher.end() :]


def _mode_may_differ(sealed: Manifest, directory: str, relative: str) -> bool:
    """Whether a source file may have gained or lost its executable bit, which the digest does not cover."""
    path = f"{directory}/{relative}"
    if os.path.islink(path) or not os.path.isfile(path):
        return False
    return relative not in sealed or sealed[relative].executable != is_executable(os.stat(path).st_mode)


def _cache_was_written(entries: list[TreeEntry]) -> bool:
    """Whether the app may have replaced a compiled file that the digest counted."""
    for entry in entries:
        is_cache_directory = entry.kind == "dir" and trees.is_python_cache(entry.relative)
        if is_cache_directory and any(_is_writable(compiled.path) for compiled in trees.walk(entry.path)):
            return True
    return False


def _edited_files(entries: list[TreeEntry]) -> list[str]:
    """Return the files that are newer than their directory.

    A sealed file keeps its source's time, which is before its directory was filled.
    """
    edited = []
    for entry in _without_caches(entries):
        if entry.kind == "file":
            filled_at = os.stat(os.path.dirname(entry.path)).st_mtime
            if os.lstat(entry.path).st_mtime > filled_at:
                edited.append(entry.relative)
    return sorted(edited)


def _altered_artifacts(release: Release, build: BuildPlan, release_path: str) -> list[str]:
    """Return a recipe's artifacts that are missing, or have another digest than they should.

    Only the program, and the artifacts that are pinned, have a known digest.
    """
    altered = []
    for artifact in build.artifacts:
        path = f"{release_path}/{artifact.destination}"
        is_program = artifact.destination == build.program
        expected = release.artifact.removeprefix(codec.DIGEST_LABEL) if is_program else artifact.sha256
        if not os.path.exists(path) or (expected and expected != _artifact_digest(path)):
            altered.append(artifact.destination)
    return sorted(altered)


def _artifact_digest(path: str) -> str:
    return digests.of_tree(_sealed_entries(path)) if os.path.isdir(path) else digests.of_file(path)
