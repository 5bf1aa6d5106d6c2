"""Starts the keeper: `python -I -S __main__.py VERSION LIMIT LOCK`, in the home."""

import os
import sys
import time


def main() -> None:
    # It runs without site-packages, so the package has to be found by this file's path.
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    from reconciler.keeper.layout import Layout
    from reconciler.keeper.service import Keeper

    *command, lock_descriptor = sys.orig_argv
    try:
        Keeper(command, limit=int(command[-1]), lock_descriptor=int(lock_descriptor)).run()
    except Exception:
        import traceback

        time.sleep(1)  # Its guard starts the next one as soon as this one has gone.
        with open(Layout(".").crash, "w") as report:
            traceback.print_exc(file=report)


if __name__ == "__main__":
    main()
