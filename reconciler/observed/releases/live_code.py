"""Finds where a release would run the app's code from outside itself, so that a rollback would change nothing.

The app's code is what lies in `run.directory`, and whatever was installed from there. An interpreter,
a tool or an environment elsewhere that holds none of it is part of the host, and is allowed.
"""

import contextlib
import glob
import json
import os
import re
import shutil
import tomllib
import urllib.parse
from collections.abc import Iterator
from typing import NamedTuple

from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.linux import files
from reconciler.linux.paths import is_within
from reconciler.model.target import Target
from reconciler.observed.releases import trees

SEARCH_PATHS = (
    "PATH",
    "LD_LIBRARY_PATH",
    "PYTHONPATH",
    "VIRTUAL_ENV",
    "NODE_PATH",
    "NODE_OPTIONS",
    "CLASSPATH",
    "RUBYLIB",
    "GEM_HOME",
    "GEM_PATH",
    "BUNDLE_GEMFILE",
    "PERL5LIB",
)
USUAL_ENVIRONMENTS = (".venv", "venv")
SITES = ("lib/python*/site-packages", "local/lib/python*/dist-packages")
ABSOLUTE_PATH = re.compile(r"""(?:^|(?<=[\s=:,;'"(!]))/(?!/)[^\s:,;'"()&|<>\0]+""")
QUOTED_PATH = re.compile(r"""(?<=['"])/[^'"\n\0]+(?=['"])""")
SHELL = re.compile(r"#!.*\b(ba|da|a|k|z)?sh\b")
SCRIPT_BYTES = 64 * 1024
LIBRARY = os.path.realpath(f"{os.path.dirname(__file__)}/../..")
"""Where `reconciler` is imported from. Apps import it too, but it is not their code."""


class Install(NamedTuple):
    """A Python package that was installed from a directory."""

    name: str
    origin: str
    editable: bool


def require_own_code(home: Home, target: Target) -> None:
    """Refuses a target whose release would not run its own copy. It reads only, and walks no tree."""
    if target.directory is None:
        return
    source = _Source(home, target, target.directory)
    program = _program(target, source)
    prefixes = _prefixes(program) if program else set()
    # A start script may use an environment by a path that only the shell works out.
    if not prefixes:
        for name in USUAL_ENVIRONMENTS:
            prefixes |= _prefixes(f"{source.top}/{name}")
    for where, path in _named_paths(target, source):
        inner = source.copied(path)
        if inner is not None:
            relative = "." if inner == "." else f"./{inner}"
            raise Refusal(
                f"{where} names {path}, in `run.directory`, so it would use the live files and a rollback would "
                f"not bring back the old ones; write {relative} instead, as the app runs in its release. "
                "Data that must stay live belongs outside the directory"
            )
        prefixes |= _prefixes(path)
    for prefix in sorted(prefixes):
        if not is_within(prefix, source.top):
            _require_none_of_the_app(prefix, source)
        else:
            _require_self_contained(prefix, source)


class _Source:
    def __init__(self, home: Home, target: Target, directory: str) -> None:
        self.top = os.path.realpath(directory)
        places = trees.foreign_places(home, target)
        self._left_out = [place for place in places if place != self.top and is_within(place, self.top)]

    def copied(self, path: str) -> str | None:
        """The relative path, if this leads to something of which the release gets a copy."""
        inner = trees.way_into(self.top, path) if os.path.lexists(path) else None
        if inner is None or any(is_within(f"{self.top}/{inner}", place) for place in self._left_out):
            return None
        return inner

    def project(self) -> str | None:
        """The name that its `pyproject.toml` gives it."""
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            return _normal(tomllib.loads(files.read(f"{self.top}/pyproject.toml").decode())["project"]["name"])
        return None


def _program(target: Target, source: _Source) -> str | None:
    """The file that the command's first word stands for, were it run in the source."""
    search = target.environment.get("PATH", os.environ.get("PATH", os.defpath))
    if "/" in target.command[0]:
        return os.path.normpath(os.path.join(source.top, target.command[0]))
    places = [os.path.normpath(os.path.join(source.top, place)) for place in search.split(os.pathsep)]
    return shutil.which(target.command[0], path=os.pathsep.join(places))


def _named_paths(target: Target, source: _Source) -> Iterator[tuple[str, str]]:
    """Each absolute path that starting the app depends on, after a phrase for where it is written."""
    for word in target.command:
        yield from (("the command", path) for path in _paths_in(word))
    for variable in SEARCH_PATHS:
        yield from ((f"the variable {variable}", path) for path in _paths_in(target.environment.get(variable, "")))
    if "/" not in target.command[0] and "PATH" not in target.environment:
        found = shutil.which(target.command[0])
        if found and os.path.isabs(found):
            yield f"by the reconciler's own PATH, the command {target.command[0]}", found
    words = [part for word in target.command for part in word.split()]
    for word in dict.fromkeys([*target.command, *words]):
        if "\0" not in word:
            yield from ((f"the script {word}", path) for path in _script_paths(os.path.join(source.top, word), source))


def _paths_in(text: str) -> list[str]:
    """A path with a space is seen if it is quoted, or is all of the text or of an option's value."""
    whole = [each for each in (text, text.partition("=")[2], *text.split(":")) if each.startswith("/")]
    found = [*whole, *QUOTED_PATH.findall(text), *ABSOLUTE_PATH.findall(text)]
    return [path for path in dict.fromkeys(found) if "\0" not in path]


def _script_paths(path: str, source: _Source) -> list[str]:
    """The paths in a shell script, or the interpreter of another script. Not those that the copy has rewritten."""
    if not os.path.isfile(path):
        return []
    try:
        with trees.Reader(os.path.realpath(path)) as reader:
            text = os.fsdecode(os.read(reader.fileno(), SCRIPT_BYTES))
    except OSError:
        return []
    first, *rest = text.split("\n")
    is_copied = is_within(os.path.realpath(path), source.top)
    if is_copied and os.path.exists(f"{os.path.dirname(path)}/../pyvenv.cfg"):
        return []
    paths = _paths_in(first) if first.startswith("#!") else []
    if is_copied and paths and source.copied(paths[0]):
        paths = paths[1:]
    if SHELL.match(first) or path.endswith(".sh"):
        lines = [line for line in (first, *rest) if not line.lstrip().startswith("#")]
        paths += [found for line in lines for found in _paths_in(line)]
    return paths


def _prefixes(path: str) -> set[str]:
    """The Python installation or environment that a path is, or is a program of, before and after its links."""
    found = set()
    for way in (path, os.path.realpath(path)):
        parent = os.path.dirname(way)
        environments = [each for each in (way, parent, os.path.dirname(parent)) if os.path.exists(f"{each}/pyvenv.cfg")]
        if environments:
            return {os.path.realpath(environments[0])}
        if os.path.basename(way).startswith("python") and os.path.isfile(way):
            found.add(os.path.realpath(os.path.dirname(parent)))
    return found


def _require_none_of_the_app(prefix: str, source: _Source) -> None:
    """An environment outside the directory is not copied, so it may neither hold the app nor lead to it."""
    fix = (
        "so the release would not run its own copy, and a rollback would change nothing; make the environment "
        "inside `run.directory`, with `python3 -m venv .venv`, and run .venv/bin/... Or uninstall the app from it"
    )
    project = source.project()
    for site in _sites(prefix):
        for path in _added_paths(site):
            holds_package = os.path.dirname(source.top) == path and os.path.exists(f"{source.top}/__init__.py")
            if path != LIBRARY and (holds_package or source.copied(path) is not None):
                raise Refusal(f"the environment {prefix} imports from {path} in place (an editable install), {fix}")
        for install in _installs(site):
            if source.copied(install.origin) is not None:
                raise Refusal(f"the environment {prefix} has {install.name} installed from {install.origin}, {fix}")
        if project and source.top != LIBRARY and project in map(_distribution, _metadata(site)):
            raise Refusal(f"the environment {prefix} has the app itself, {project}, installed, {fix}")


def _require_self_contained(prefix: str, source: _Source) -> None:
    """An environment inside the directory is copied, but not what it imports in place from elsewhere."""
    for site in _sites(prefix):
        for install in _installs(site):
            if install.editable and source.copied(install.origin) is None:
                raise Refusal(
                    f"the environment {prefix} has an editable install of {install.name} from {install.origin}, "
                    "outside `run.directory`, so a rollback would not bring that code back; install it again "
                    "from inside the directory, or without `-e`"
                )


def _sites(prefix: str) -> list[str]:
    return [f"{prefix}/{site}" for pattern in SITES for site in glob.glob(pattern, root_dir=prefix)]


def _metadata(site: str) -> list[str]:
    return glob.glob("*.dist-info", root_dir=site)


def _added_paths(site: str) -> Iterator[str]:
    """The directories that its .pth files put on Python's path."""
    for name in glob.glob("*.pth", root_dir=site):
        with contextlib.suppress(OSError):
            lines = os.fsdecode(files.read(f"{site}/{name}")).splitlines()
            paths = [line.rstrip() for line in lines if line.startswith(("/", "../")) and "\0" not in line]
            yield from (os.path.realpath(os.path.join(site, path)) for path in paths)


def _installs(site: str) -> Iterator[Install]:
    """As pip, uv and Poetry record them, in `direct_url.json`."""
    for directory in _metadata(site):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            record = json.loads(files.read(f"{site}/{directory}/direct_url.json"))
            origin = urllib.parse.unquote(urllib.parse.urlsplit(record["url"]).path)
            install = Install(_distribution(directory), origin, bool(record["dir_info"].get("editable")))
            if not os.path.isdir(f"{origin}/reconciler/runtime"):
                yield install


def _distribution(metadata: str) -> str:
    return _normal(metadata.partition("-")[0])


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
