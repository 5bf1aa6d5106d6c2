"""Takes a build's artifacts out of their workspaces and into the release."""

import hashlib
import os
import threading

from reconciler.actuate.releases import containment, syncing
from reconciler.actuate.releases.copier import Copier
from reconciler.actuate.releases.room import Room
from reconciler.errors import Refusal
from reconciler.model.build import Artifact, BuildPlan

DIGEST_OF_NOTHING = hashlib.sha256().hexdigest()


def install(build: BuildPlan, workspaces: dict[str | None, str], release_path: str, stop: threading.Event) -> str:
    """Make the release from the build's artifacts, and return the digest of its program.

    `workspaces` has each runner's by its name. An artifact with no runner comes from the frozen source, under None.
    """
    os.mkdir(release_path, 0o700)
    digests, written = {}, [release_path]
    for artifact in build.artifacts:
        copier = _copier_for(artifact, release_path, stop)
        destination = f"{release_path}/{artifact.destination}"
        try:
            digest = _copy(artifact, build, workspaces[artifact.runner], destination, copier)
            _check_copy(artifact, destination, digest)
        except Refusal as refusal:
            raise Refusal(f"the artifact {artifact.destination}: {refusal}") from None
        digests[artifact.destination] = digest
        written += copier.written
    syncing.sync(written)
    return digests[build.program]


def _copier_for(artifact: Artifact, release_path: str, stop: threading.Event) -> Copier:
    """Return a copier that makes executable what the recipe says, whatever modes the build has left."""
    members = set(artifact.executable_members)
    return Copier(stop, Room(release_path), executable=lambda relative, _: artifact.executable or relative in members)


def _copy(artifact: Artifact, build: BuildPlan, workspace: str, destination: str, copier: Copier) -> str:
    """Copy an artifact, which is a file or a directory, and return its digest."""
    source = containment.real_path_in(workspace, artifact.source)
    if not os.path.exists(source):
        raise Refusal(f"there is no {artifact.source}; correct its `source`, or the step that should make it")
    if not os.path.isdir(source):
        if artifact.executable_members:
            raise Refusal(f"{artifact.source} is a file, so it has no `executable_members`; use `executable`")
        return copier.copy_file(source, destination)
    if artifact.executable:
        fix = "name a file" if artifact.destination == build.program else "list its `executable_members`"
        raise Refusal(f"{artifact.source} is a directory, so it cannot be executable; {fix}")
    digest = copier.copy_tree(source, destination)
    os.chmod(destination, 0o555)
    containment.require_contained(destination)
    return digest


def _check_copy(artifact: Artifact, destination: str, digest: str) -> None:
    """Refuse a copy that is not what the recipe describes."""
    for member in artifact.executable_members:
        path = f"{os.path.realpath(destination)}/{member}"
        if os.path.realpath(path) != path or not os.path.isfile(path):
            raise Refusal(f"the executable member {member} is not a regular file, reached without symlinks")
    if digest == DIGEST_OF_NOTHING:
        raise Refusal(f"{artifact.source} is empty")
    if artifact.sha256 not in (None, digest):
        raise Refusal(f"its digest is {digest}, not its `expected_sha256`")
