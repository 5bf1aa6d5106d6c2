"""From a target's source to an immutable release, and from there to its removal.

Each action on a release holds its lock, so that one that was abandoned has stopped writing before
the next begins. Nothing uses a release until its sealing is recorded.
"""

import asyncio
import contextlib
import glob
import os
import threading
import weakref
from dataclasses import replace

from reconciler.actuate.releases import artifacts, local, privacy, repositories, room, steps, trees
from reconciler.actuate.releases.room import NoRoom, Room
from reconciler.actuate.users import Users
from reconciler.desired import apply_recipe
from reconciler.desired.document import Document
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.linux import access, disk, files, gitdirs
from reconciler.linux.access import User
from reconciler.linux.exits import Exits
from reconciler.model import actions
from reconciler.model.build import BuildPlan, Repository, Tree
from reconciler.model.record import Release
from reconciler.model.target import Target
from reconciler.observed import output
from reconciler.observed.releases import comparing, manifests, sources
from reconciler.observed.releases.manifests import Manifest
from reconciler.observed.releases.trees import walk

MAX_COPIES = 8
MAX_FETCHES = 4


class Releases:
    def __init__(self, home: Home, users: Users, exits: Exits, *, builds: int, engine: str | None) -> None:
        self._home, self._users, self._exits, self._engine = home, users, exits, engine
        # Apart, so that no build keeps a plain copy waiting.
        self._copies, self._fetches = asyncio.Semaphore(MAX_COPIES), asyncio.Semaphore(MAX_FETCHES)
        self._builds = asyncio.Semaphore(builds)
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def fetch(self, action: actions.Fetch) -> Target:
        target, source = action.target, action.target.source
        if source is None:
            return target
        work = self._home.work(target.name, action.id)
        disk.directory(self._home.builds(target.name), 0o711)
        # What comes from the network is parsed without privileges. A local origin may be private to root.
        remote = isinstance(source, Repository) and not sources.is_local(source.origin)
        user = self._users.helper(f"git-{target.name}", self._home.builds(target.name)) if remote else None
        # Targets may share a checkout.
        clone = sources.clone_of(self._home, target.name, source) if isinstance(source, Repository) else work
        async with self._lock(action.id), self._lock(clone), self._fetches:
            revision, recipe = await trees.in_thread(lambda stop: self._freeze(target, source, user, work, stop))
        if action.instead and revision in action.left:
            return apply_recipe.complete_as(target, action.instead, recipe.file)
        return apply_recipe.complete(target, recipe, revision)

    async def seal(self, action: actions.Seal) -> str:
        """Gives the digest of what was sealed. If it fails, what it wrote is gone."""
        target = action.target
        self._users.app(target)
        path = self._home.release(target.name, target.workload, action.id)
        disk.directory(os.path.dirname(path))
        async with self._lock(action.id):
            try:
                if target.build:
                    return await self._seal_recipe(action, target.build, path)
                async with self._copies:
                    return await trees.in_thread(lambda stop: self._copy(action, path, stop))
            except Exception:
                # Pruning waits for the store, which may be waiting for this very space.
                await asyncio.to_thread(self._discard, target, action.id)
                raise

    def protect(self, release: Release) -> None:
        """Make an existing release private, and open to the app as this plan runs it. Quick, and safe to repeat.

        The release may be from the first version, from a backup, or shared with a plan that has another user.
        """
        path = comparing.path_of(self._home, release)
        if os.path.isdir(path):
            self._open(release.target, path)

    async def prune(self, name: str, action: actions.Prune) -> None:
        work = self._home.work(name, action.directory_id)
        release = self._home.release(name, action.workload, action.directory_id)
        async with self._lock(action.directory_id):
            await steps.BuildRunner(work, "", None, self._exits).halt()
            for path in (work, release, manifests.path_of(self._home, name, action.directory_id)):
                await asyncio.to_thread(disk.remove, path)

    def _lock(self, key: str) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())

    def _open(self, target: Target, path: str) -> None:
        privacy.open_to_app(path, target.workload, self._users.owner(target))

    def _discard(self, target: Target, release: str) -> None:
        """Remove all of a seal but its frozen source, which it needs if a crash makes it run again."""
        disk.remove(self._home.release(target.name, target.workload, release))
        _empty(self._home.work(target.name, release), keeping="source")

    def _copy(self, action: actions.Seal, path: str, stop: threading.Event) -> str:
        target, like = action.target, action.like
        disk.remove(path)
        if target.directory is None:
            disk.directory(path, 0o555)
            return target.digest
        earlier = None
        # Through a file that is shared, an app that can write to its release would change the other too.
        if like and not (_owns_its_release(target) or _owns_its_release(like.target)):
            earlier = comparing.path_of(self._home, like)
        digest, manifest = local.seal(self._home, target, target.directory, path, earlier, stop)
        self._finish(action, path, manifest)
        return f"sha256-{digest}"

    def _finish(self, action: actions.Seal, path: str, manifest: Manifest) -> None:
        """Keep the manifest, and open the release, which has been private to the reconciler so far."""
        file, data = manifests.path_of(self._home, action.target.name, action.id), manifests.encode(manifest)
        disk.directory(os.path.dirname(file), 0o700)
        Room(file).require(len(data), "the release's manifest")
        self._open(action.target, path)
        # A small, plain copy does not wait for the disk here: if its manifest is lost, its digest can vouch for it.
        is_plain = not action.target.build and not any(item.rewritten for item in manifest.values())
        disk.write(file, data, 0o600, durable=not is_plain or len(manifest) > trees.MAX_SYNCED_SINGLY)
        disk.sync(path)

    def _freeze(
        self, target: Target, source: Tree | Repository, user: User | None, work: str, stop: threading.Event
    ) -> tuple[str, Document]:
        frozen = f"{work}/source"
        disk.remove(work)
        disk.directory(work, 0o700)
        try:
            if isinstance(source, Repository):
                revision, recipe = self._check_out(target.name, source, user, frozen, stop)
            elif os.path.isfile(name := sources.recipe_name(source)):
                revision = local.freeze(self._home, target, source.directory, frozen, stop)
                recipe = replace(Document.read(trees.inside(frozen, source.recipe_path)), file=name)
            else:
                raise Refusal(f"there is no recipe {name}; correct `source.directory` or `recipe_path`")
            trees.require_contained(frozen)
            trees.sync(trees.contents(frozen))  # The build may resume after a power cut.
        except Exception:
            disk.remove(work)
            raise
        return revision, recipe

    def _check_out(
        self, name: str, repository: Repository, user: User | None, into: str, stop: threading.Event
    ) -> tuple[str, Document]:
        clone = sources.clone_of(self._home, name, repository)
        rooms, what = [Room(clone), Room(into)], "fetching the repository"
        for each in rooms:
            each.require(room.MIB, what)
        try:
            with room.watched(rooms, what, stop.set):
                return repositories.freeze(self._home, name, repository, user, into, stop)
        except NoRoom:
            # The reconciler's own clone is only a cache. A `checkout` loses just what git had not finished.
            unfinished = glob.glob(f"{glob.escape(gitdirs.find(f'{clone}/') or clone)}/objects/*/tmp_*")
            for path in unfinished if repository.checkout else [clone]:
                disk.remove(path)
            raise

    async def _seal_recipe(self, action: actions.Seal, build: BuildPlan, path: str) -> str:
        work = self._home.work(action.target.name, action.id)
        receipt = f"{work}/sealed"
        if not os.path.exists(receipt):
            await asyncio.to_thread(disk.remove, path)
            manifest = await asyncio.to_thread(self._share, action.like, path) if action.like else None
            if action.like and manifest:
                digest = action.like.artifact
            elif action.shares_only:
                raise Refusal("the release that the rollback returned to cannot be verified; `reconcile up` builds one")
            else:
                digest = await self._build(action.target, build, work, path)
                manifest = await asyncio.to_thread(manifests.describe, walk(path))
            await asyncio.to_thread(self._finish, action, path, manifest)
            disk.write(receipt, digest.encode(), durable=True)
        await asyncio.to_thread(_empty, work, keeping="sealed")
        return files.read(receipt).decode()

    def _share(self, like: Release, path: str) -> Manifest | None:
        """Link a release to the files of one with the same inputs. None if that one is not known to be intact."""
        earlier = comparing.path_of(self._home, like)
        manifest = manifests.load(self._home, like.target.name, like.directory_id)
        if manifest is None or manifests.alterations(manifest, earlier):
            return None
        _link_tree(earlier, path, manifest)
        return manifest

    async def _build(self, target: Target, build: BuildPlan, work: str, path: str) -> str:
        name = target.name
        user = self._users.helper(f"build-{name}", self._home.builds(name))
        if user:
            os.chown(work, -1, user.gid)
            os.chmod(work, 0o710)
        disk.directory(self._home.logs(name), 0o711)
        async with self._builds:
            runner = steps.BuildRunner(work, self._home.build_log(name), user, self._exits, self._engine)
            places = await runner.build(build, output.secrets_of(target))
            return "sha256-" + await trees.in_thread(lambda stop: artifacts.install(build, places, path, stop))


def _owns_its_release(target: Target) -> bool:
    with contextlib.suppress(Refusal):  # An earlier release's user may be gone.
        return os.geteuid() != 0 or bool(target.workload.user and access.account(target.workload.user).pw_uid == 0)
    return True


def _link_tree(earlier: str, path: str, manifest: Manifest) -> None:
    """Link what was sealed, and nothing that an app added. Pruning either release leaves the other whole."""
    space, directories = Room(path), []
    os.mkdir(path, 0o700)
    for entry in walk(earlier):
        copy = f"{path}/{entry.relative}"
        if entry.relative in manifest:
            space.take(0, f"linking {entry.path}")
            if entry.kind == "dir":
                os.mkdir(copy, 0o700)
                directories.append(copy)
            else:
                os.link(entry.path, copy, follow_symlinks=False)
    for directory in directories:
        os.chmod(directory, 0o555)
    trees.sync([path, *directories])


def _empty(work: str, *, keeping: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        for name in set(os.listdir(work)) - {keeping}:
            disk.remove(f"{work}/{name}")
