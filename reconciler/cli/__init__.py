"""The `reconcile` command: options in, text or JSON out.

Each command imports what it needs when it runs, so that asking a running loop stays quick.
"""

import sys

from reconciler.cli import asking, backup, checking, logs, looking, setup  # noqa: F401  They add their commands to the group.
from reconciler.cli.base import reconcile


def main() -> None:
    sys.exit(reconcile(prog_name="reconcile"))
