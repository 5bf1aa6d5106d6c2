"""Selects a commit, and freezes it: raw contents, with no `.git`, filter or line-ending conversion."""

import base64
import os
import re
import subprocess
import threading
import urllib.parse
from dataclasses import replace

from reconciler.actuate import disk
from reconciler.actuate.releases import trees
from reconciler.desired.document import Document
from reconciler.errors import Abandoned, Refusal
from reconciler.home import Home
from reconciler.model.build import Repository
from reconciler.observed import sources
from reconciler.observed.access import User
from reconciler.observed.git import Git

FETCH = "fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--refmap=", "--"
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
# What a case-blind or Windows file system would take for `.git`.
FORBIDDEN = re.compile(r"|\.|\.\.|(\.git|git~1)[. ]*([:\\].*)?", re.IGNORECASE | re.DOTALL)
IGNORABLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")


def freeze(
    home: Home, name: str, repository: Repository, user: User | None, into: str, stop: threading.Event
) -> tuple[str, Document]:
    """Gives the commit and its recipe."""
    git = _logged_in(_open(home, name, repository, user, stop), repository.origin)
    head = sources.head_of(name)
    disk.remove(f"{git.directory}/{head}.lock")
    # By the remote's name, as a partial clone accepts a pack with holes from no other.
    git.run(*FETCH, "origin", f"+{repository.ref}:{head}")
    tip = git.run("rev-parse", "--verify", f"{head}^{{commit}}").decode().strip()
    revision = repository.pinned or tip
    if not git.succeeds("merge-base", "--is-ancestor", revision, tip):
        raise Refusal(f"the pinned commit {revision} is not on {repository.ref}; push it, or correct `pinned_revision`")
    if repository.minimum and not git.succeeds("merge-base", "--is-ancestor", repository.minimum, revision):
        raise Refusal(f"{revision} does not descend from `minimum_revision`, {repository.minimum}")
    if git.succeeds("config", "remote.origin.promisor"):
        # A partial clone would ask its origin for each file in turn. For a diff, it asks once for all.
        git.run("diff-tree", "-r", "--shortstat", EMPTY_TREE, revision)
    recipe = git.document(revision, repository.recipe_path, sources.recipe_name(repository))
    links: dict[str, bytes] = {}
    submodules = _write_tree(git, revision, into, links)
    if odd := sorted(submodules.keys() ^ repository.gitlinks.keys()):
        raise Refusal(f"the submodules of {revision[:12]} and `repository.gitlinks` disagree on {', '.join(odd)}")
    for path, commit in submodules.items():
        if not git.succeeds("rev-list", "--quiet", "--objects", "--max-count=1", commit):
            origin = repository.gitlinks[path]
            _logged_in(git, origin).run(*FETCH, _address(origin), f"+{commit}:{head}-{commit}")
        if _write_tree(git, commit, f"{into}/{path}", links):
            raise Refusal(f"the submodule {path} has submodules of its own, which a binding cannot name")
    # Links come last, so that nothing is ever written through one.
    for path, text in links.items():
        if not text or b"\0" in text:
            raise Refusal(f"the symlink {os.path.relpath(path, into)} names no path")
        os.symlink(text, os.fsencode(path))
    return revision, recipe


def _open(home: Home, name: str, repository: Repository, user: User | None, stop: threading.Event) -> Git:
    clone, config = sources.clone_of(home, name, repository), f"{home.builds(name)}/gitconfig"
    # A local origin may belong to anybody. Only a file's setting reaches the git that serves it.
    disk.write(config, b"[safe]\n\tdirectory = *\n")
    disk.owned_directory(clone, user)
    owner = os.stat(clone)
    git = Git(clone, User("git", owner.st_uid, owner.st_gid) if owner.st_uid != os.geteuid() else None, config, stop)
    if not os.listdir(clone):
        git.run("init", "--quiet", "--bare", "--template=")
    if not (os.path.exists(f"{clone}/HEAD") or os.path.exists(f"{clone}/.git")):
        raise Refusal(f"{clone} is not a git repository; empty it, or correct `checkout`")
    origin = _address(repository.origin)
    if not git.succeeds("config", "remote.origin.url"):
        git.run("config", "remote.origin.url", origin)
    elif _address(os.fsdecode(git.run("config", "remote.origin.url")).strip()) != origin:
        raise Refusal(f"{clone} is a clone of another origin; remove it, or correct `checkout`")
    return git


def _logged_in(git: Git, origin: str) -> Git:
    login = re.match(r"https://([^/]*)@", origin)
    if not login:
        return git
    user, _, password = login[1].partition(":")
    credentials = base64.b64encode(urllib.parse.unquote_to_bytes(f"{user}:{password}")).decode()
    return replace(git, secret_setting=(f"http.{_address(origin)}.extraHeader", f"Authorization: Basic {credentials}"))


def _address(origin: str) -> str:
    """Without its login, and spelt as a binding's is once it is loaded."""
    if origin.startswith("file:///"):
        origin = urllib.parse.unquote(origin.removeprefix("file://"))
    return os.path.normpath(origin) if sources.is_local(origin) else re.sub(r"^https://[^/]*@", "https://", origin)


def _write_tree(git: Git, revision: str, into: str, links: dict[str, bytes]) -> dict[str, str]:
    """Gives its submodules. Its symlinks are added to `links`."""
    submodules, seen = {}, set()
    os.makedirs(into, exist_ok=True)
    listing = git.run("ls-tree", "-r", "-t", "-z", revision).split(b"\0")[:-1]
    with git.start("cat-file", "--batch") as objects:
        for entry in listing:
            details, _, raw = entry.partition(b"\t")
            (mode, kind, name), path = details.decode().split(), os.fsdecode(raw)
            if path in seen or any(FORBIDDEN.fullmatch(IGNORABLE.sub("", part)) for part in path.split("/")):
                raise Refusal(f"{revision[:12]} holds the path {path!r}, which is repeated or could pass for .git")
            if path.count("/") > trees.MOST_DEPTH:
                raise Refusal(f"{revision[:12]} is nested more than {trees.MOST_DEPTH} directories deep")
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
