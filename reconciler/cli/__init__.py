"""The `reconcile` command: options in, text or JSON out.

`root` is `reconcile` itself, and `commands/` has a file for each command. The other modules are what they share.
"""

import sys

from reconciler.cli.root import reconcile


def main() -> None:
    sys.exit(reconcile(prog_name="reconcile"))
