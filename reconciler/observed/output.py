"""The output of apps and builds, as it may be shown: without secrets, and without terminal controls."""

import contextlib
import functools
import json
import os
from collections.abc import Iterable

from reconciler import wording
from reconciler.drivers import handles
from reconciler.home import Home
from reconciler.keeper import layout, segments
from reconciler.linux import files, logfiles, processes
from reconciler.model.record import Launch, Record
from reconciler.model.target import Target

TAIL_BYTES = 4096
TAIL_LINES = 25
MIN_SECRET_LENGTH = 6
MASK = "***"


def tail(path: str, secrets: Iterable[str] = (), *, has_ended: bool = True) -> str:
    """The last lines of a log, masked. Once its writer has ended, they include those still in its pipe."""
    masked = {*secrets, *(stored_secrets(path) or ())}
    # Read more than is shown, so that a secret is not cut before it is recognised.
    size = 8 * TAIL_BYTES + max(map(len, masked), default=0)
    try:
        text = logfiles.end_of(path, size, has_ended=has_ended)
    except OSError:
        return ""
    return "\n".join(clean(text, masked)[-TAIL_BYTES:].splitlines()[-TAIL_LINES:])


def of_launch(home: Home, record: Record, launch: Launch) -> str:
    """The end of a launch's output, masked."""
    log = home.log(record.name, launch)
    has_ended = not (launch.started and processes.alive(handles.process_of(launch.started.handle)))
    if not os.path.exists(segments.secrets_file(log)):
        return tail(log, secrets_in(home, record), has_ended=has_ended)
    if has_ended and os.path.exists(layout.pipe_of(log)):
        return tail(log)
    return _written_tail(log, files.stamp(log))


@functools.lru_cache(maxsize=64)
def _written_tail(log: str, _: files.Stamp | None) -> str:
    """Every pass of a deploy asks, so a log is read again only when it has changed."""
    return tail(log, has_ended=False)


def stored_secrets(log: str) -> set[str] | None:
    """What the launch or build was given, or None if that is not known."""
    try:
        return set(json.loads(files.read(segments.secrets_file(log))))
    except (OSError, ValueError):
        return None


def secrets_in(home: Home, record: Record) -> set[str]:
    """The best guess for a log that has none stored: those of every known release and running launch."""
    targets = [
        target
        for target in (
            *record.targets(),
            *(release.target for release in record.releases.history),
            record.intent.wanted,
        )
        if target
    ]
    variables = {variable for target in targets for variable in target.secret_files}
    copies = [
        f"{home.launch(record.name, launch)}/{variable}" for launch in record.launches.all for variable in variables
    ]
    return contents_of(copies).union(*map(secrets_of, targets))


def secrets_of(target: Target) -> set[str]:
    """The values of its variables, and what its secret files hold now, at launch and in its build."""
    steps = target.build.steps if target.build else ()
    values, paths = set(target.environment.values()), list(target.secret_files.values())
    for step in steps:
        values.update(step.environment.values())
        paths += step.secrets.values()
    return values | contents_of(paths)


def contents_of(paths: Iterable[str]) -> set[str]:
    found = set()
    for path in paths:
        with contextlib.suppress(OSError):
            found.add(files.read(path).decode(errors="replace"))
    return found


class Mask:
    """Hides each secret whole, and each of its lines wherever that appears alone. It keeps the number of lines."""

    def __init__(self, secrets: Iterable[str]) -> None:
        pieces = set()
        for secret in secrets:
            lines = secret.strip().splitlines()
            pieces.update(["\n".join(lines), *map(str.strip, lines)])
        self._pieces = sorted((piece for piece in pieces if len(piece) >= MIN_SECRET_LENGTH), key=len, reverse=True)

    def clean(self, text: str) -> str:
        hidden = self._hide(text)
        printable = wording.without_controls(hidden)
        return printable if printable == hidden else self._hide(printable)  # A colour code may have split a secret.

    def _hide(self, text: str) -> str:
        for piece in self._pieces:
            text = text.replace(piece, MASK + f"\n{MASK}" * piece.count("\n"))
        return text


def clean(text: str, secrets: Iterable[str]) -> str:
    """Without terminal controls, and without the values of the app's variables."""
    return Mask(secrets).clean(text)
