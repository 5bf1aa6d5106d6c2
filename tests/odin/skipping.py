"""`reconcile`, on a clock that a test moves forward by writing a number of seconds to a file."""

import sys
from pathlib import Path

from reconciler import cli
from reconciler.linux import clock
from reconciler.loop.engine import Engine

file, uptime, report = Path(sys.argv.pop(1)), clock.uptime, Engine.report
skipped = float(file.read_text())


def skip_and_report(engine):
    """Real timers do not notice a skip, so the scan that would have come meanwhile is run here."""
    global skipped
    if (wanted := float(file.read_text())) != skipped:
        skipped = wanted
        engine.scan()
    return report(engine)


clock.uptime, Engine.report = lambda: uptime() + skipped, skip_and_report
cli.main()
