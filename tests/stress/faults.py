"""What the soak does to its own host. A fault that lasts is undone later, so that faults overlap."""

import collections
import contextlib
import itertools
import os
import signal
import socket
import time

from reconciler import control
from reconciler.home import Home
from reconciler.linux import processes, spawn
from reconciler.model.phases import Phase
from reconciler.store.database import Store
from tests.stress import fleet

SLOWEST_IN = dict.fromkeys((Phase.FENCING, Phase.LEASING, Phase.AWAITING_READY), ("leased",))
SLOWEST_IN |= dict.fromkeys((Phase.ROUTING, Phase.COMMITTING), ("tcp",))


def resident_kib(pid):
    return int(processes.proc(pid, "statm").split()[1]) * os.sysconf("SC_PAGESIZE") // 1024


class Faults:
    """Each fault returns its name, or None if it found nothing to break."""

    def __init__(self, host, members, random):
        self.host, self.members, self.random = host, members, random
        self.done = collections.Counter()
        self._undo = []
        self._phases = itertools.cycle(Phase)
        self._filler = host.home / "filler"

    def run(self, seconds, *, spare_loop):
        """Deals from a shuffled deck, and at least one whole deck, so that a slow machine misses no kind.

        Gives the loop's memory after each deck.
        """
        deck = [self.deploy, self.deploy, self.kill_app, self.kill_master, self.kill_worker, self.freeze, self.freeze]
        deck += [self.spoil_fragment, self.spoil_selector, self.spoil_lease, self.steal_backend, self.steal_listener]
        deck += [self.fill_disk, *([] if spare_loop else [self.kill_loop] * 3)]
        until, memory = time.monotonic() + seconds, []
        while time.monotonic() < until:
            for fault in self.random.sample(deck, len(deck)):
                if name := fault():
                    self.done[name] += 1
                # Each target gets about as many faults in a minute, however many targets there are.
                time.sleep(self.random.uniform(0, min(40 / len(self.members), seconds / len(deck))))
                self._heal(time.monotonic())
            memory.append(resident_kib(self.host.loop.pid))
        self._heal(float("inf"))
        return memory

    def deploy(self, member=None):
        (member or self._pick()).deploy()
        return "deploy"

    def kill_loop(self):
        aim = next(self._phases)
        member = self._pick(*SLOWEST_IN.get(aim, ()))
        member.deploy()
        until, begun = time.monotonic() + 2, False
        while time.monotonic() < until:
            phase = self._status(member).get("phase")
            begun |= bool(phase)
            # A phase may be over between two looks. Committing always is, as it is never stored.
            if begun and (not phase or list(Phase).index(phase) >= list(Phase).index(aim)):
                break
        self.host.stop(signal.SIGKILL)
        with contextlib.closing(Store(Home(str(self.host.home)), writable=False)) as store:
            deploy = store.records(member.name).whole[member.name].rollouts.deploy
        if self.random.random() < 0.3:
            self.random.choice([self.kill_app, self.deploy])(member)
        self.host.start()
        return f"kill -9 of the loop in {deploy.timer.phase if deploy else 'no phase'}"

    def kill_app(self, member=None):
        return self._signal(self._app(member or self._pick()), signal.SIGKILL) and "kill -9 of an app"

    def kill_master(self):
        return self._signal(self._nginx("master"), signal.SIGKILL) and "kill -9 of an nginx master"

    def kill_worker(self):
        return self._signal(self._nginx("worker"), signal.SIGKILL) and "kill -9 of an nginx worker"

    def freeze(self):
        what = self.random.choice(["app", "app", "master", "worker", "loop"])
        if what == "loop":
            self.host.loop.send_signal(signal.SIGSTOP)
            time.sleep(self.random.uniform(0, 1))
            self.host.loop.send_signal(signal.SIGCONT)
        elif process := self._signal(self._app(self._pick()) if what == "app" else self._nginx(what), signal.SIGSTOP):
            self._later(15, lambda: spawn.send(process, signal.SIGCONT))
        else:
            return None
        return f"SIGSTOP of {'the' if what == 'loop' else 'an' if what == 'app' else 'an nginx'} {what}"

    def spoil_fragment(self):
        return self._spoil("fragment", self._pick(*fleet.ROUTED).gateway / "route.conf")

    def spoil_selector(self):
        selectors = sorted(self._pick(*fleet.WEB).gateway.glob("@*"))
        return selectors and self._spoil("selector", self.random.choice(selectors))

    def spoil_lease(self):
        return self._spoil("lease", self.host.home / "targets" / self._pick("leased").name / "lease/lease.cc")

    def steal_backend(self):
        status = self._status(self._pick(*fleet.ROUTED))
        if not self._signal(status.get("pid"), signal.SIGKILL):
            return None
        return self._squat(int(status["backend"].rpartition(":")[2])) and "stolen private port"

    def steal_listener(self):
        member = self._pick(*fleet.ROUTED)
        for role in ("master", "worker"):
            for pid in self.host.nginx(role, member.gateway):
                self._signal(pid, signal.SIGKILL)
        return self._squat(member.port) and "stolen listener"

    def fill_disk(self):
        self._top_up()
        self._later(5, lambda: self._filler.unlink(missing_ok=True))
        return "full disk"

    def _top_up(self):
        with contextlib.suppress(OSError), self._filler.open("ab", buffering=0) as filler:
            room = os.statvfs(self.host.home)
            os.posix_fallocate(filler.fileno(), filler.tell(), room.f_bavail * room.f_frsize)

    def _spoil(self, what, path):
        deleting = self.random.random() < 0.5
        try:
            if deleting:
                path.unlink()
            elif path.is_symlink():
                path.unlink()
                path.symlink_to("nowhere")
            else:
                with path.open("r+b") as file:
                    file.write(b"spoilt {")
        except (FileNotFoundError, FileExistsError):
            return None
        return f"{'deleted' if deleting else 'edited'} {what}"

    def _squat(self, port):
        until = time.monotonic() + 0.5
        while time.monotonic() < until:
            with contextlib.suppress(OSError):
                self._later(8, socket.create_server(("127.0.0.1", port)).close)
                return True
        return None

    def _pick(self, *kinds):
        return self.random.choice([member for member in self.members if not kinds or member.kind in kinds])

    def _status(self, member):
        report = control.status(Home(str(self.host.home)))
        return report["targets"].get(member.name, {}) if report else {}

    def _app(self, member):
        return self._status(member).get("pid")

    def _nginx(self, role):
        return min(self.host.nginx(role, self._pick(*fleet.ROUTED).gateway), default=None)

    def _signal(self, pid, number):
        if process := pid and processes.identify(pid):
            spawn.send(process, number)
        return process

    def _later(self, longest, undo):
        self._undo.append((time.monotonic() + self.random.uniform(0.5, longest), undo))

    def _heal(self, now):
        if self._filler.exists():
            self._top_up()
        for entry in [entry for entry in self._undo if entry[0] <= now]:
            self._undo.remove(entry)
            entry[1]()
