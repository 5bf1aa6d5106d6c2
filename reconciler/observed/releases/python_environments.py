"""Reads what is installed in a Python installation or virtual environment, without running it.

A *prefix* is the top directory of either, as in `sys.prefix`.
"""

import contextlib
import glob
import json
import os
import re
import tomllib
import urllib.parse
from collections.abc import Iterator
from dataclasses import dataclass

from reconciler.linux import files

SITE_PATTERNS = ("lib/python*/site-packages", "local/lib/python*/dist-packages")


@dataclass(frozen=True, kw_only=True)
class LocalInstall:
    """A package that was installed from a directory, its `origin`."""

    name: str
    origin: str
    editable: bool


@dataclass(frozen=True)
class SitePackages:
    """A directory that packages are installed into."""

    path: str

    def distributions(self) -> list[str]:
        """Return the normalised names of all that is installed."""
        return [_distribution_name(metadata) for metadata in self._metadata_directories()]

    def added_paths(self) -> Iterator[str]:
        """Yield the real paths of the directories that its .pth files put on Python's path."""
        for name in glob.glob("*.pth", root_dir=self.path):
            with contextlib.suppress(OSError):
                for line in os.fsdecode(files.read(f"{self.path}/{name}")).splitlines():
                    if line.startswith(("/", "../")) and "\0" not in line:
                        yield os.path.realpath(os.path.join(self.path, line.rstrip()))

    def local_installs(self) -> Iterator[LocalInstall]:
        """Yield what was installed from a directory, but for `reconciler` itself.

        pip, uv and Poetry record that in `direct_url.json`.
        """
        for metadata in self._metadata_directories():
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
                direct_url = json.loads(files.read(f"{self.path}/{metadata}/direct_url.json"))
                origin = urllib.parse.unquote(urllib.parse.urlsplit(direct_url["url"]).path)
                editable = bool(direct_url["dir_info"].get("editable"))
                if not os.path.isdir(f"{origin}/reconciler/runtime"):
                    yield LocalInstall(name=_distribution_name(metadata), origin=origin, editable=editable)

    def _metadata_directories(self) -> list[str]:
        return glob.glob("*.dist-info", root_dir=self.path)


def prefixes_of(path: str) -> set[str]:
    """Return the prefix that a path is, or is a program of. Its links may lead to a second installation."""
    prefixes = set()
    for spelling in (path, os.path.realpath(path)):
        parent = os.path.dirname(spelling)
        grandparent = os.path.dirname(parent)
        for directory in (spelling, parent, grandparent):
            if os.path.exists(f"{directory}/pyvenv.cfg"):
                return {os.path.realpath(directory)}
        if os.path.basename(spelling).startswith("python") and os.path.isfile(spelling):
            prefixes.add(os.path.realpath(grandparent))
    return prefixes


def sites_of(prefix: str) -> Iterator[SitePackages]:
    for pattern in SITE_PATTERNS:
        for relative in glob.glob(pattern, root_dir=prefix):
            yield SitePackages(f"{prefix}/{relative}")


def project_name(directory: str) -> str | None:
    """Return the normalised name that a directory's `pyproject.toml` gives it, if any."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        pyproject = tomllib.loads(files.read(f"{directory}/pyproject.toml").decode())
        return _normalised(pyproject["project"]["name"])
    return None


def _distribution_name(metadata_directory: str) -> str:
    name, _, _ = metadata_directory.partition("-")
    return _normalised(name)


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
