"""The output of apps and builds."""

import contextlib
import os
import re
from collections.abc import Iterable

from reconciler.home import Home
from reconciler.model.record import Launch, Record
from reconciler.model.target import Target
from reconciler.observed import files

TAIL_BYTES = 2048
TAIL_LINES = 12
SHORTEST_SECRET = 6
UNPRINTABLE = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def tail(path: str, secrets: Iterable[str] = ()) -> str:
    try:
        with open(path, "rb") as log:
            # Read more than is shown, so that a secret is not cut before it is recognised.
            log.seek(max(os.fstat(log.fileno()).st_size - 8 * TAIL_BYTES, 0))
            text = log.read(8 * TAIL_BYTES).decode(errors="replace")
    except OSError:
        return ""
    return "\n".join(clean(text, secrets)[-TAIL_BYTES:].splitlines()[-TAIL_LINES:])


def of_launch(home: Home, record: Record, launch: Launch) -> str:
    """The end of a launch's output, masked."""
    return tail(home.log(record.name, launch), secrets_in(record))


def secrets_in(record: Record) -> set[str]:
    known = (*record.targets(), *(plan.target for plan in record.history), record.wanted)
    return set().union(*(secrets_of(target) for target in known if target))


def secrets_of(target: Target) -> set[str]:
    """The values of its variables, and the lines of its secret files, at launch and in its build."""
    steps = target.build.steps if target.build else ()
    found = {value for each in (target.environment, *(step.environment for step in steps)) for value in each.values()}
    for path in (path for each in (target.secret_files, *(step.secrets for step in steps)) for path in each.values()):
        with contextlib.suppress(OSError):
            found.update(map(str.strip, files.read(path).decode(errors="replace").splitlines()))
    return found


def clean(text: str, secrets: Iterable[str]) -> str:
    """Without terminal controls, and without the values of the app's variables."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return UNPRINTABLE.sub("", text)
