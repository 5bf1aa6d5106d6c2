"""From a target's source to an immutable release, and from there to its removal.

Each action on a release holds its lock, so that one that was abandoned has stopped writing before
the next begins. Nothing uses a release until its sealing is recorded.
"""

import asyncio
import contextlib
import os
import shutil
import threading
import weakref
from dataclasses import replace

from reconciler.actuate import disk
from reconciler.actuate.releases import artifacts, local, repositories, steps, trees
from reconciler.actuate.users import Users
from reconciler.desired import recipes
from reconciler.desired.document import Document
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.model import actions
from reconciler.model.build import BuildPlan, Repository, Tree
from reconciler.model.target import Target
from reconciler.observed import access, files, manifests, output, releases, sources
from reconciler.observed.access import User
from reconciler.observed.exits import Exits
from reconciler.observed.manifests import Manifest
from reconciler.observed.trees import Rules, content, is_cache

MOST_COPIES = 8
MOST_FETCHES = 4


class Releases:
    def __init__(self, home: Home, users: Users, exits: Exits, *, builds: int, engine: str | None) -> None:
        self._home, self._users, self._exits, self._engine = home, users, exits, engine
        # Apart, so that no build keeps a plain copy waiting.
        self._copies, self._fetches = asyncio.Semaphore(MOST_COPIES), asyncio.Semaphore(MOST_FETCHES)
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
        return recipes.complete(target, recipe, revision)

    async def seal(self, action: actions.Seal) -> str:
        """Gives the digest of what was sealed."""
        target = action.target
        self._users.app(target)
        path = self._home.release(target.name, target.workload, action.id)
        disk.directory(os.path.dirname(path))
        async with self._lock(action.id):
            if target.build:
                return await self._seal_recipe(action, target.build, path)
            # Through a file that is shared, an app that can write to its release would change the other too.
            like = action.like
            earlier = (
                releases.path_of(self._home, like)
                if like and not any(map(_owns_its_release, (target, like.target)))
                else None
            )
            async with self._copies:
                return await trees.in_thread(lambda stop: self._copy(target, action.id, earlier, stop))

    async def prune(self, name: str, action: actions.Prune) -> None:
        work = self._home.work(name, action.release)
        async with self._lock(action.release):
            await steps.Workshop(work, "", None, self._exits).halt()
            release = self._home.release(name, action.workload, action.release)
            for path in (work, release, manifests.path_of(self._home, name, action.release)):
                await asyncio.to_thread(disk.remove, path)

    def _lock(self, key: str) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())

    def _copy(self, target: Target, release: str, earlier: str | None, stop: threading.Event) -> str:
        path = self._home.release(target.name, target.workload, release)
        disk.remove(path)
        if target.directory is None:
            disk.directory(path, 0o555)
            return target.digest
        digest, manifest = local.seal(self._home, target, target.directory, path, earlier, stop)
        self._finish(target, release, manifest)
        return f"sha256-{digest}"

    def _finish(self, target: Target, release: str, manifest: Manifest) -> None:
        path = manifests.path_of(self._home, target.name, release)
        disk.directory(os.path.dirname(path), 0o700)
        disk.write(path, manifests.encode(manifest), 0o600, durable=True)
        os.chmod(self._home.release(target.name, target.workload, release), 0o555)

    def _freeze(
        self, target: Target, source: Tree | Repository, user: User | None, work: str, stop: threading.Event
    ) -> tuple[str, Document]:
        frozen = f"{work}/source"
        disk.remove(work)
        disk.directory(work, 0o700)
        if isinstance(source, Repository):
            revision, recipe = repositories.freeze(self._home, target.name, source, user, frozen, stop)
        elif os.path.isfile(name := sources.recipe_name(source)):
            revision = local.freeze(self._home, target, source.directory, frozen, stop)
            recipe = replace(Document.read(trees.inside(frozen, source.recipe_path)), file=name)
        else:
            raise Refusal(f"there is no recipe {name}; correct `source.directory` or `recipe_path`")
        trees.require_contained(frozen)
        trees.sync(trees.contents(frozen))  # The build may resume after a power cut.
        return revision, recipe

    async def _seal_recipe(self, action: actions.Seal, plan: BuildPlan, path: str) -> str:
        name, like = action.target.name, action.like
        work = self._home.work(name, action.id)
        receipt = f"{work}/sealed"
        if not os.path.exists(receipt):
            await asyncio.to_thread(disk.remove, path)
            if like and not await asyncio.to_thread(releases.alteration, self._home, like):
                await asyncio.to_thread(_link_tree, releases.path_of(self._home, like), path)
                digest = like.artifact
            else:
                digest = await self._build(action.target, plan, work, path)
            manifest = await asyncio.to_thread(manifests.describe, content(path, Rules(incidental=is_cache)))
            await asyncio.to_thread(self._finish, action.target, action.id, manifest)
            disk.write(receipt, digest.encode(), durable=True)
        for leftover in set(os.listdir(work)) - {"sealed"}:
            await asyncio.to_thread(disk.remove, f"{work}/{leftover}")
        return files.read(receipt).decode()

    async def _build(self, target: Target, plan: BuildPlan, work: str, path: str) -> str:
        name = target.name
        user = self._users.helper(f"build-{name}", self._home.builds(name))
        if user:
            os.chown(work, -1, user.gid)
            os.chmod(work, 0o710)
        disk.directory(self._home.logs(name), 0o711)
        async with self._builds:
            workshop = steps.Workshop(work, self._home.build_log(name), user, self._exits, self._engine)
            places = await workshop.build(plan, output.secrets_of(target))
            return "sha256-" + await trees.in_thread(lambda stop: artifacts.install(plan, places, path, stop))


def _owns_its_release(target: Target) -> bool:
    with contextlib.suppress(Refusal):  # An earlier release's user may be gone.
        return os.geteuid() != 0 or bool(target.workload.user and access.account(target.workload.user).pw_uid == 0)
    return True


def _link_tree(earlier: str, path: str) -> None:
    """Files that never change can be shared, and pruning either release leaves the other whole."""
    shutil.copytree(earlier, path, symlinks=True, copy_function=os.link)
    trees.sync([parent for parent, _, _ in os.walk(path)])
