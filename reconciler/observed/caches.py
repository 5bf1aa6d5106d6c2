"""All that observing remembers from one look to the next, under one owner.

The loop has one `Caches` for as long as it runs, and a command makes its own. Whoever is about to act on a
file reads it afresh. Outside this class, a module may memoise only what cannot change while the process
lives, such as the boot id or the result of a pure function.
"""

import weakref

from reconciler.linux import files
from reconciler.linux.members import Census
from reconciler.linux.threads import StallGuard
from reconciler.model import authority
from reconciler.model.facts import LeaseFile, StateDirectory
from reconciler.model.record import Brake, Started
from reconciler.observed import leases
from reconciler.wire.activation import Authority


class Caches:
    def __init__(self) -> None:
        # Files that every scan looks at. Each is parsed again only when its stamp has changed.
        self.leases = files.Parsed(leases.parse)

        # The last answer from each path that a binding names, for when its mount stalls.
        self.last_leases = StallGuard[LeaseFile | None]()
        self.last_brakes = StallGuard[dict[Brake, str]]()
        self.last_state_directories = StallGuard[StateDirectory]()
        self.last_replaced_secrets = StallGuard[list[str]]()

        self.authorities = Authorities()
        self.census = Census()


class Authorities:
    """The decoded wire records of launches, which every signed challenge needs.

    Each is kept for as long as a record names its launch, so memory does not grow with each deploy.
    """

    def __init__(self) -> None:
        self._decoded: weakref.WeakKeyDictionary[Started, Authority] = weakref.WeakKeyDictionary()

    def of(self, started: Started) -> Authority:
        decoded = self._decoded.get(started)
        if decoded is None:
            decoded = self._decoded[started] = authority.decode(started)
        return decoded
