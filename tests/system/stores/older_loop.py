"""Runs the loop of the `reconciler` on PYTHONPATH, and can freeze a target just as a certain record is stored.

A frozen target is as a crash would leave it: its record is stored, and nothing more is done for it. Every record
is that version's own work. Only the first wait between restarts is shortened, so that a crash loop takes no minutes.

The first argument is the descriptor of a socket. Each line on it is an order in JSON, which is answered with a line:

    {"target": NAME, "until": EXPRESSION, "freeze": BOOL}    a second line follows once that is true of `record`
    {"target": NAME, "request": FIELDS, "wake": BOOL}        file a request, as a command does
"""

import contextlib
import json
import os
import socket
import sys
import threading

from reconciler.loop.store import Store

from reconciler import cli
from reconciler.home import Home
from reconciler.loop import control
from reconciler.loop.worker import Worker
from reconciler.model import ledger
from reconciler.model.facts import Request

link = socket.socket(fileno=int(sys.argv.pop(1)))
link.set_inheritable(False)
home = Home(os.environ["RECONCILE_HOME"])
awaited = {}
adopt = Worker._adopt


def holds(expression, record):
    try:
        return eval(expression, {"record": record})
    except (AttributeError, IndexError):
        return False


def adopt_and_check(worker, step):
    adopt(worker, step)
    order = awaited.get(worker.record.name)
    if order and holds(order["until"], worker.record):
        del awaited[worker.record.name]
        if order["freeze"]:
            worker._closed, worker._woken = True, False
            step.admitted.clear()
        link.sendall(b"reached\n")


def take_orders():
    for line in link.makefile():
        order = json.loads(line)
        if "until" in order:
            awaited[order["target"]] = order
        else:
            with contextlib.closing(Store(home, writable=True)) as store:
                store.file(order["target"], Request(**order["request"]))
            if order["wake"]:
                control.call(home, control.WAKE)
        link.sendall(b"taken\n")


Worker._adopt = adopt_and_check
ledger.BOUNDS[ledger.Budget.RESTART] = ledger.Bound(30, first_wait=0.001)
threading.Thread(target=take_orders, daemon=True).start()
cli.main()
