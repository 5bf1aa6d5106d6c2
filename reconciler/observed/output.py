"""The output of apps and builds."""

import os
import re
from collections.abc import Iterable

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


def clean(text: str, secrets: Iterable[str]) -> str:
    """Without terminal controls, and without the values of the app's variables."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return UNPRINTABLE.sub("", text)
