"""The systems under measurement, one to a module."""

import abc
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks import tools

BYSTANDER = "bystander"
"""Starts the name of a target that is there only for scale, and is never timed."""


class Peer(abc.ABC):
    name: str
    does: str
    """What its time includes, since the peers do not all do the same work."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.children: list[subprocess.Popen[bytes]] = []

    @abc.abstractmethod
    def start(self, names: Sequence[str]) -> None:
        """Begin to serve version 0 of each target."""

    @abc.abstractmethod
    def endpoint(self, name: str) -> tools.Endpoint: ...

    def spawn(self, *command: str | Path, environment: Mapping[str, str] | None = None) -> None:
        with (self.directory / "log").open("ab") as log:
            self.children.append(
                subprocess.Popen(command, env=environment, cwd=self.directory, stdout=log, stderr=log, process_group=0)
            )

    def close(self) -> None:
        for child in self.children:
            child.terminate()
        for child in self.children:
            child.wait()


class Router(Peer):
    """A peer that serves its targets on one listener, by host name, from a watched directory of files."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.port, self.watched = tools.free_port(), directory / "watched"
        self.watched.mkdir()

    @abc.abstractmethod
    def describe(self, name: str, version: int) -> str:
        """The file that makes the target serve this version, with anything it needs made ready."""

    def endpoint(self, name: str) -> tools.Endpoint:
        return tools.Endpoint(self.port, f"{name}.test")

    def prepare(self, name: str, version: int) -> Path:
        draft = self.directory / f"{name}.toml"
        draft.write_text(self.describe(name, version))
        return draft

    def drop(self, draft: Path) -> None:
        draft.rename(self.watched / draft.name)
