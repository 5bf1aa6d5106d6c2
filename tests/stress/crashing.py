"""For each number on its input, runs `reconcile --once` and kills it after that many writes. 0 is never.

It answers with each run's exit status. The runs are forked, as a sweep would spend most of its time on imports.
"""

import itertools
import os
import signal
import sys

from reconciler import cli
from reconciler.linux import disk, spawn
from reconciler.store.database import Store
from tests.support import forking

EFFECTS = [(Store, "save"), (spawn, "spawn"), (spawn, "send"), (disk, "create"), (disk, "write"), (disk, "link")]


def run(fatal):
    counter = itertools.count(1)

    def counted(effect):
        def perform(*arguments, **options):
            result = effect(*arguments, **options)
            if next(counter) == fatal:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return perform

    for owner, name in EFFECTS:
        setattr(owner, name, counted(getattr(owner, name)))
    os.dup2(2, 1)
    sys.argv[1:] = ["--once"]
    cli.main()


if __name__ == "__main__":
    forking.preload()
    while line := sys.stdin.readline():
        if (pid := os.fork()) == 0:
            run(int(line))
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
