"""A gateway's directory: what lies where, and what it says."""

import contextlib
import json
import os
from dataclasses import dataclass

from reconciler.errors import Refusal
from reconciler.model import fragments
from reconciler.model.record import ProcessId
from reconciler.model.target import Certificate
from reconciler.observed import certificates, files, members

UNWANTED = "?"
"""What a selector that is no proper link leads to."""

_text = files.Parsed(bytes.decode)
_bytes = files.Parsed(bytes)
_process_id = files.Parsed(lambda data: ProcessId(*json.loads(data)))


def fragment_in(path: str) -> str | None:
    """An empty file counts as no fragment."""
    return _text(path) or None


@dataclass(frozen=True)
class Gateway:
    """For a route in the host's nginx, it holds only the selector and the marks."""

    path: str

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

    def selector(self, name: str) -> str:
        return f"{self.path}/{fragments.SELECTOR}{name}"

    def claim(self, name: str) -> str:
        return f"{self.path}/names/{name}"

    def pair(self, name: str) -> str:
        return f"{self.path}/certificates/{name}.pem"

    def master(self) -> ProcessId | None:
        return _process_id(self.master_file)

    def processes(self) -> list[ProcessId]:
        """They are found even if the directory has been deleted."""
        return members.of(self.master(), self.path, self.path)

    def loaded(self) -> bool:
        return not os.access(self.unconfirmed_mark, os.F_OK)

    def names(self) -> list[str]:
        with contextlib.suppress(FileNotFoundError):
            return [name for name in os.listdir(f"{self.path}/names") if not name.startswith(".")]
        return []

    def owner(self, name: str) -> str | None:
        return _text(self.claim(name))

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
