"""Selects a commit, and freezes it: raw contents, with no `.git`, filter or line-ending conversion.

Objects are fetched as `git clone` fetches them, without git's fsck, which refuses a whole history for
one harmless flaw in it. What could do harm is refused here, in the one tree that is written.
"""

import os
import re
import subprocess
import threading

from reconciler.actuate.releases import remotes, trees
from reconciler.actuate.releases.remotes import Remote
from reconciler.desired.document import Document
from reconciler.errors import Abandoned, Refusal
from reconciler.home import Home
from reconciler.linux import disk, gitdirs
from reconciler.linux.access import User
from reconciler.linux.git import Git
from reconciler.model.build import Repository
from reconciler.observed.releases import sources

# What a case-blind or Windows file system would take for `.git`.
FORBIDDEN = re.compile(r"|\.|\.\.|(\.git|git~1)[. ]*([:\\].*)?", re.IGNORECASE | re.DOTALL)
IGNORABLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


def freeze(
    home: Home, name: str, repository: Repository, user: User | None, into: str, stop: threading.Event
) -> tuple[str, Document]:
    """Gives the commit and its recipe."""
    origin = _open(home, name, repository, user, stop)
    git, head = origin.git, sources.head_of(name)
    disk.remove(f"{git.directory}/{head}.lock")
    revision = _select(origin, repository, head)
    if git.succeeds("config", "remote.origin.promisor"):
        # A partial clone would ask its origin for each file in turn. For a diff, it asks once for all.
        git.run("diff-tree", "-r", "--shortstat", git.line("hash-object", "-t", "tree", os.devnull), revision)
    recipe = sources.committed(git, revision, repository.recipe_path, sources.recipe_name(repository))
    links: dict[str, bytes] = {}
    submodules = _write_tree(git, revision, into, links)
    if odd := sorted(submodules.keys() ^ repository.gitlinks.keys()):
        raise Refusal(f"the submodules of {revision[:12]} and `repository.gitlinks` disagree on {', '.join(odd)}")
    for path, commit in submodules.items():
        if not git.succeeds("rev-list", "--quiet", "--objects", "--max-count=1", commit):
            gitlink = Remote.of(git, "reconcile-gitlink", repository.gitlinks[path], home.builds(name))
            gitlink.fetch(f"+{commit}:{head}-{commit}")
        if _write_tree(git, commit, f"{into}/{path}", links):
            raise Refusal(f"the submodule {path} has submodules of its own, which a binding cannot name")
    # Links come last, so that nothing is ever written through one.
    for path, text in links.items():
        if not text or b"\0" in text:
            raise Refusal(f"the symlink {os.path.relpath(path, into)} names no path")
        os.symlink(text, os.fsencode(path))
    return revision, recipe


def _open(home: Home, name: str, repository: Repository, user: User | None, stop: threading.Event) -> Remote:
    """The origin, as its clone reaches it. The clone is made if there is none."""
    clone = sources.clone_of(home, name, repository)
    if not repository.checkout and os.path.isdir(clone) and not _has_fetched(clone, name):
        disk.remove(clone)  # It may have been made for the other object format.
    disk.owned_directory(clone, user)
    is_new = not os.listdir(clone)
    # With the slash, so that a `.git` of the same name beside it is not taken for it.
    directory = os.path.realpath(clone) if is_new else gitdirs.find(f"{clone}/")
    if directory is None:
        raise Refusal(f"{clone} is not a git repository; empty it, or correct `checkout`")
    git = Git(directory, gitdirs.owner(directory), stop=stop)
    origin = Remote.of(git, "origin", repository.origin, home.builds(name))
    if is_new:
        git.run("init", "--quiet", "--bare", "--template=", f"--object-format={origin.object_format(repository.ref)}")
    address = remotes.address(repository.origin)
    if not git.succeeds("config", "remote.origin.url"):
        git.run("config", "remote.origin.url", address)
    elif remotes.address(git.line("config", "remote.origin.url")) != address:
        raise Refusal(f"{clone} is a clone of another origin; remove it, or correct `checkout`")
    return origin


def _has_fetched(clone: str, name: str) -> bool:
    return Git(clone, gitdirs.owner(clone)).succeeds("rev-parse", "--verify", sources.head_of(name))


def _select(origin: Remote, repository: Repository, head: str) -> str:
    """Fetches the branch, and gives the whole id of the commit to build."""
    git, refspec = origin.git, f"+{repository.ref}:{head}"
    origin.fetch(refspec)
    objection = _objection(git, repository, head)
    if objection and _is_shallow(git):
        origin.fetch(refspec, "--unshallow")  # The origin may have more history than the clone.
        objection = _objection(git, repository, head)
    if objection and _is_shallow(git):
        raise Refusal(f"{objection}; the origin is shallow, so `git fetch --unshallow` there may be all that it takes")
    if objection:
        raise Refusal(objection)
    return git.line("rev-parse", "--verify", f"{repository.pinned or head}^{{commit}}")


def _objection(git: Git, repository: Repository, head: str) -> str | None:
    revision = repository.pinned or git.line("rev-parse", "--verify", f"{head}^{{commit}}")
    if not git.succeeds("merge-base", "--is-ancestor", revision, head):
        return f"the pinned commit {revision} is not on {repository.ref}; push it, or correct `pinned_revision`"
    if repository.minimum and not git.succeeds("merge-base", "--is-ancestor", repository.minimum, revision):
        return f"{revision} does not descend from `minimum_revision`, {repository.minimum}"
    return None


def _is_shallow(git: Git) -> bool:
    return git.line("rev-parse", "--is-shallow-repository") == "true"


def _write_tree(git: Git, revision: str, into: str, links: dict[str, bytes]) -> dict[str, str]:
    """Gives its submodules. Its symlinks are added to `links`."""
    submodules, seen, directories = {}, set(), {""}
    os.makedirs(into, exist_ok=True)
    listing = git.run("ls-tree", "-r", "-t", "-z", revision).split(b"\0")[:-1]
    with git.start("cat-file", "--batch") as objects:
        for entry in listing:
            details, _, raw = entry.partition(b"\t")
            (mode, kind, name), path = details.decode().split(), os.fsdecode(raw)
            if path in seen or any(FORBIDDEN.fullmatch(IGNORABLE.sub("", part)) for part in path.split("/")):
                raise Refusal(f"{revision[:12]} holds the path {path!r}, which is repeated or could pass for .git")
            # Else its name holds a slash, and could lead through a symlink or into a submodule.
            if os.path.dirname(path) not in directories:
                raise Refusal(f"{revision[:12]} holds the path {path!r}, which lies in no directory of its tree")
            if path.count("/") > trees.MAX_DEPTH:
                raise Refusal(f"{revision[:12]} is nested more than {trees.MAX_DEPTH} directories deep")
            seen.add(path)
            if kind == "blob":
                _write_blob(git, objects, name, f"{into}/{path}")
                os.chmod(f"{into}/{path}", 0o555 if mode == "100755" else 0o444)
            else:
                os.mkdir(f"{into}/{path}")
            if mode == "120000":
                with open(f"{into}/{path}", "rb") as text:
                    links[f"{into}/{path}"] = text.read(4096)
                os.unlink(f"{into}/{path}")
            elif kind == "tree":
                directories.add(path)
            elif kind == "commit":
                submodules[path] = name
    return submodules


def _write_blob(git: Git, objects: "subprocess.Popen[bytes]", name: str, path: str) -> None:
    assert objects.stdin and objects.stdout
    objects.stdin.write(f"{name}\n".encode())
    objects.stdin.flush()
    header = objects.stdout.readline().split()
    if header[1:2] != [b"blob"]:
        raise Refusal(f"the clone {git.directory} lacks the object {name}; remove the clone")
    left = int(header[2])
    with open(path, "xb") as file:
        while left and not git.stop.is_set() and (chunk := objects.stdout.read(min(left, trees.CHUNK))):
            left -= file.write(chunk)
    if git.stop.is_set():
        raise Abandoned
    if left or objects.stdout.read(1) != b"\n":
        raise Refusal(f"git broke off in the middle of the object {name}")
