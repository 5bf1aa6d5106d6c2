"""The secret that lets a challenge through nginx, from whichever copy of the guard file has it.

nginx holds the secret that it last loaded, so a new one would fail every proof until a reload.
"""

import glob
import re
from collections.abc import Iterable

from reconciler.home import Home
from reconciler.linux import files
from reconciler.model.target import Listener

_secret_in = files.Parsed(lambda text: b"".join(re.findall(rb'"([0-9a-f]{32})"', text)[:1]).decode())


def spare(home: Home) -> str:
    """A copy outside `keys`. The host's nginx, unlike a gateway, has none of its own."""
    return f"{home.path}/challenge.spare"


def secret_for(home: Home, listener: Listener) -> str:
    """The one that this listener's nginx has loaded."""
    return _first((f"{home.gateway(listener)}/challenge.conf", spare(home), home.challenge_guard))


def recover_secret(home: Home) -> str:
    """The home's secret, or nothing if no copy of it is left."""
    of_gateways = sorted(glob.glob(f"{glob.escape(home.gateways)}/*/challenge.conf"))
    return _first((spare(home), home.challenge_guard, *of_gateways))


def _first(paths: Iterable[str]) -> str:
    return next(filter(None, map(_secret_in, paths)), "")
