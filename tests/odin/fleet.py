"""The StreamPixels example, as it is shipped but for its ports, under the real reconciler."""

import contextlib
import itertools
import json
import os
import signal
import socket
import tomllib
from pathlib import Path

import tomli_w

from reconciler.wire import container, rudp, topology
from tests.support.host import PYTHON, Host, eventually, processes_in

CHECKOUT = Path(__file__).parents[2]
EXAMPLE = CHECKOUT / "examples" / "streampixels"
TARGETS = ("odin", "service", "web")


class Fleet(Host):
    def __init__(self):
        super().__init__()
        self.fault, self._clock = self.switches / "fault", self.directory / "clock"
        self.program = (PYTHON, Path(__file__).with_name("skipping.py"), self._clock)
        self.store, self.projection = self.home / "targets/odin/state/topology.cc", self.home / "odin/projection.cc"
        self._releases, self._skipped = itertools.count(1), 0
        self._set_clock()
        self.keep_ports_apart((EXAMPLE / "settings.toml").read_text())

    def bring_up(self):
        for name in TARGETS:
            self.bind(name)
        self.start()
        self.wait("web", state="serving")

    def binding(self, name, version=None, *, environment=(), **tables):
        binding = tomllib.loads((EXAMPLE / "bindings" / f"{name}.toml").read_text())
        binding["source"]["directory"] = str((EXAMPLE / "bindings" / binding["source"]["directory"]).resolve())
        route, workload = binding["route"], binding["workload"]
        route["stable_endpoint"] = f"{route['stable_endpoint'].rpartition(':')[0]}:{self.port(name)}"
        workload["environment"] = {"RELEASE": str(next(self._releases))} if name != "odin" else {}
        workload["environment"] |= ({"FAULT_FILE": str(self.fault)} if name == "web" else {}) | dict(environment)
        return tomli_w.dumps(binding | tables)

    def nginx(self, role="worker", within=None):
        """Without the workers that an earlier test's reload left to wind down."""
        titles = processes_in(within or self.home)
        return {pid for pid in super().nginx(role, within) if not titles.get(pid, "").endswith("shutting down")}

    def skip(self, seconds):
        self._skipped += seconds
        self._set_clock()
        self.status()

    def prove(self, name):
        """Let the longest backoff pass, and return the target's status after a new challenge."""
        self.wait(name, phase=None, check=lambda target: target["last_proof"])
        self.skip(301)
        return self.wait(name, lambda target: target["proof_age_seconds"] < 300 and _judged(target))

    def prove_until(self, name, state):
        """The first answer may be to a challenge that was already on its way."""
        return eventually(lambda: (target := self.prove(name))["state"] == state and target, 120, self.log)

    def settle(self):
        for name in TARGETS:
            self.prove_until(name, "serving")

    def kill(self, name, **then):
        self.skip(601)  # After so long a run, the restart is immediate.
        pid = self.target(name)["pid"]
        os.kill(pid, signal.SIGKILL)
        return self.wait(name, lambda target: target["pid"] != pid, **then or {"state": "serving"})

    def canvas(self, through="web"):
        status, body = self.get(through, "/canvas")
        assert status == 200, body
        return json.loads(body)

    def paint(self, at, colour, through="web"):
        return self.get(through, "/pixels", body=json.dumps([[at, colour]]).encode())[0] == 200

    def projected(self, name):
        """The types of the target's records in the projection."""
        found = container.unpack(self.projection.read_bytes())
        return sorted(each.type.partition(".")[2] for each in found if each.key.startswith(f"{name}@"))

    def correlations(self, name):
        found = container.unpack(self.store.read_bytes())
        return [topology.Correlation.decode(each.payload) for each in found if each.key.startswith(f"{name}@")]

    @contextlib.contextmanager
    def odin_stopped(self):
        self.run("brake", "odin", "--lifecycle")
        self.kill("odin", state="waiting")
        try:
            yield
        finally:
            self.run("brake", "odin", "--lifecycle", "--release")

    @contextlib.contextmanager
    def odin_route_broken(self):
        with frozen(*self.nginx(within=self.gateway("odin", "udp"))):
            self.prove_until("odin", "degraded")
            yield

    def _set_clock(self):
        self._clock.with_suffix(".new").write_text(str(self._skipped))
        self._clock.with_suffix(".new").rename(self._clock)


def _judged(target):
    """The status shows a proof a moment before what is decided on it."""
    return target["last_proof"].endswith("it is active") == (target["state"] == "serving")


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


class Flow(contextlib.AbstractContextManager):
    """One RUDP connection. Its server knows it by its source, so it is lost if nginx moves it."""

    def __init__(self, port):
        self._socket, self._link = socket.socket(type=socket.SOCK_DGRAM), rudp.Link(7, 1)
        self._socket.connect(("127.0.0.1", port))
        self._socket.settimeout(0.1)
        self._pings = itertools.count()
        self._link.connect()
        eventually(self._open)

    def __exit__(self, *_):
        self._socket.close()

    def answers(self, tries=300):
        payload = b"%d" % next(self._pings)
        for _ in range(tries):
            self._socket.send(rudp.Packet(rudp.Kind.PING, 7, payload=payload).encode())
            with contextlib.suppress(TimeoutError):
                if rudp.Packet.decode(self._socket.recv(2048)).payload == payload:
                    return True
        return False

    def _open(self):
        for datagram in self._link.outgoing(resend=True):
            self._socket.send(datagram)
        if not self._link.established:
            self._link.receive(self._socket.recv(2048))
            return False
        return True
