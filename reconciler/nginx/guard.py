"""The guard, challenge.conf: only a request that bears the home's secret reaches an app's challenge."""

import re

CHALLENGE_HEADER = "Reconcile-Challenge"


def render(secret: str) -> str:
    """Return the text of the guard."""
    variable = "$http_" + CHALLENGE_HEADER.lower().replace("-", "_")
    return f'if ({variable} != "{secret}") {{ return 404; }}\n'


def secret_in(text: bytes) -> str:
    """Return the secret that a guard holds, or "" if it is damaged."""
    quoted = re.search(rb'"([0-9a-f]{32})"', text)
    return quoted[1].decode() if quoted else ""
