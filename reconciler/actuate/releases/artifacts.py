"""Takes a build's artifacts out of their workspaces and into the release."""

import hashlib
import os
import threading

from reconciler.actuate.releases import trees
from reconciler.actuate.releases.copier import Copier
from reconciler.actuate.releases.room import Room
from reconciler.errors import Refusal
from reconciler.model.build import Artifact, BuildPlan


def install(build: BuildPlan, places: dict[str | None, str], release: str, stop: threading.Event) -> str:
    """`places` has each runner's workspace, and under None the frozen source. Gives the program's digest."""
    os.mkdir(release, 0o700)
    digests, written = {}, [release]
    for artifact in build.artifacts:
        try:
            digests[artifact.destination] = _install(artifact, build, places[artifact.runner], release, stop, written)
        except Refusal as refusal:
            raise Refusal(f"the artifact {artifact.destination}: {refusal}") from None
    trees.sync(written)
    return digests[build.program]


def _install(
    artifact: Artifact, build: BuildPlan, workspace: str, release: str, stop: threading.Event, written: list[str]
) -> str:
    source, destination = trees.inside(workspace, artifact.source), f"{release}/{artifact.destination}"
    if not os.path.exists(source):
        raise Refusal(f"there is no {artifact.source}; correct its `source`, or the step that should make it")
    members = set(artifact.executable_members)
    copier = Copier(stop, Room(release), executable=lambda path, _: artifact.executable or path in members)
    if os.path.isdir(source):
        if artifact.executable:
            fix = "name a file" if artifact.destination == build.program else "list its `executable_members`"
            raise Refusal(f"{artifact.source} is a directory, so it cannot be executable; {fix}")
        digest = copier.tree(source, destination)
        os.chmod(destination, 0o555)
        trees.require_contained(destination)
    elif members:
        raise Refusal(f"{artifact.source} is a file, so it has no `executable_members`; use `executable`")
    else:
        digest = copier.file(source, destination)
    written += copier.written
    for member in members:
        path = f"{os.path.realpath(destination)}/{member}"
        if os.path.realpath(path) != path or not os.path.isfile(path):
            raise Refusal(f"the executable member {member} is not a regular file, reached without symlinks")
    if digest == hashlib.sha256().hexdigest():
        raise Refusal(f"{artifact.source} is empty")
    if artifact.sha256 not in (None, digest):
        raise Refusal(f"its digest is {digest}, not its `expected_sha256`")
    return digest
