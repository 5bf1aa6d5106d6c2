"""Routes on disk: a fragment's file, and what lies where in a gateway's directory."""

import contextlib
import json
import os
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.linux import files, members, processes
from reconciler.linux.processes import ProcessId
from reconciler.model.target import ANY_HOST, Certificate, Listener
from reconciler.nginx import fragments
from reconciler.observed import certificates

NAME = re.compile(r"_|[a-z0-9][a-z0-9.-]*")
UNWANTED = "?"
"""What a selector that is no proper link leads to."""

_text = files.Parsed(bytes.decode)
_bytes = files.Parsed(bytes)
_process_id = files.Parsed(lambda data: ProcessId(*json.loads(data)))


def fragment_in(path: str) -> str | None:
    """An empty file counts as no fragment."""
    return _text(path) or None


def fragment_bytes(path: str) -> bytes:
    return files.read(path) if os.path.isfile(path) else b""


def is_replaceable(path: str) -> bool:
    """Of a file that this home has not written: only an empty one, or Idunn's, may be taken over."""
    found = fragment_bytes(path)
    return not found or found.startswith(fragments.IDUNNS_HEADING.encode())


def require_replaceable(path: str) -> None:
    if not is_replaceable(path):
        raise Refusal(f"{path} holds somebody else's configuration; move it away, or change `config_path`")


@dataclass(frozen=True)
class Gateway:
    """For a route in the host's nginx, it holds only the selector and the marks."""

    path: str

    @classmethod
    def of(cls, home: Home, listener: Listener) -> "Gateway":
        return cls(home.gateway(listener))

    @property
    def master_file(self) -> str:
        return f"{self.path}/master.json"

    @property
    def unconfirmed_mark(self) -> str:
        """Stands while the fragment on disk may not be the one that nginx has loaded."""
        return f"{self.path}/unconfirmed"

    @property
    def firewall_mark(self) -> str:
        return f"{self.path}/firewall"

    @property
    def firewall_doubt(self) -> str:
        """Stands in place of the mark while ufw may or may not have the rule."""
        return f"{self.path}/firewall-unconfirmed"

    @property
    def access_log(self) -> str:
        return f"{self.path}/access.log"

    @property
    def error_log(self) -> str:
        return f"{self.path}/error.log"

    @property
    def claims(self) -> str:
        return f"{self.path}/names"

    @property
    def pairs(self) -> str:
        return f"{self.path}/certificates"

    @property
    def scratch(self) -> str:
        """Holds the pid file, and request bodies that do not fit in memory."""
        return f"{self.path}/run"

    def selector(self, name: str) -> str:
        return f"{self.path}/{fragments.SELECTOR}{name}"

    def claim(self, name: str) -> str:
        return f"{self.claims}/{name}"

    def pair(self, name: str) -> str:
        return f"{self.pairs}/{name}.pem"

    def master(self) -> ProcessId | None:
        return _process_id(self.master_file)

    def live_master(self) -> ProcessId | None:
        master = self.master()
        return master if master and processes.alive(master) else None

    def processes(self) -> list[ProcessId]:
        """They are found even if the directory has been deleted."""
        return members.of_launch(self.master(), self.path, self.path)

    def loaded(self) -> bool:
        return not os.access(self.unconfirmed_mark, os.F_OK)

    def intact(self) -> bool:
        """Whether a running nginx has all else that it opens, and may reach it."""
        try:
            passable = all(os.stat(each).st_mode & stat.S_IXOTH for each in (self.path, self.claims, self.pairs))
        except OSError:
            return False
        return passable and all(os.access(each, os.F_OK) for each in (self.scratch, self.access_log, self.error_log))

    def names(self) -> Iterator[str]:
        """Those that are claimed. A stray file, such as an editor's backup, is no claim."""
        with contextlib.suppress(FileNotFoundError):
            yield from (name for name in os.listdir(self.claims) if NAME.fullmatch(name) and self.owner(name))

    def owner(self, name: str) -> str | None:
        return _text(self.claim(name)) or None

    def require_free(self, target: str, listener: Listener, names: Iterable[str]) -> None:
        """Refuse names that another target holds, or that overlap with its names.

        Bindings are checked against each other, but an earlier release may want what has since been given away.
        """
        names = list(names)
        self._require_none_held(target, listener, self.names() if ANY_HOST in names else [*names, ANY_HOST])

    def require_same_tls(self, target: str, listener: Listener) -> None:
        """The fragments of those who share a listener can differ only in whether they speak TLS."""
        secure = listener.certificate is not None
        differing = (name for name in self.names() if os.path.exists(self.pair(name)) != secure)
        self._require_none_held(target, listener, differing)

    def _require_none_held(self, target: str, listener: Listener, names: Iterable[str]) -> None:
        for name in names:
            if (owner := self.owner(name)) not in (None, target):
                place = listener.address if name == ANY_HOST else f"{name} on {listener.address}"
                raise Refusal(f"{place} is in use by the target {owner}; take that down, or choose another route")

    def selected(self, name: str) -> str | None:
        try:
            backend = os.readlink(self.selector(name))
        except FileNotFoundError:
            return None
        except OSError:
            return UNWANTED
        return backend if os.access(f"{self.path}/{backend}", os.F_OK) else UNWANTED

    def has_current(self, name: str, certificate: Certificate) -> bool:
        copy = _bytes(self.pair(name))
        try:
            return copy == certificates.load(certificate).pem
        except Refusal:
            return copy is not None  # Half a renewal must not replace a pair that works.
