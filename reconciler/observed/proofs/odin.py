"""The proof by Odin's signed word on a launch, read from its store. Whatever is wrong there is only "no evidence"."""

import asyncio
import os
import threading
from collections.abc import Callable

from reconciler.desired.settings import OdinTable
from reconciler.errors import describe
from reconciler.linux import clock, files
from reconciler.model import authority
from reconciler.model.actions import Challenge
from reconciler.model.facts import Proof, Verdict
from reconciler.model.record import Launch, OdinSequence, Started
from reconciler.model.target import Capability
from reconciler.wire import codec, container, identity, keys, topology
from reconciler.wire.topology import Correlation


class OdinStrategy:
    """Reads the store in a thread, as it may be megabytes, and for one challenge at a time."""

    def __init__(self, settings: OdinTable, time: Callable[[], float]) -> None:
        self._topology = Topology(settings)
        self._time = time
        self._lock = threading.Lock()

    async def prove(self, challenge: Challenge) -> Proof:
        started = challenge.launch.started
        if started is None:
            return Proof("odin", self._time(), self._time(), "refused", "it has not been started")
        return await asyncio.to_thread(self._read, challenge, started)

    def _read(self, challenge: Challenge, started: Started) -> Proof:
        with self._lock:
            return self._topology.proof(challenge, started, self._time(), clock.wall_ms())


class Topology:
    """Odin's store. It is parsed once for each change, however many targets ask."""

    def __init__(self, settings: OdinTable) -> None:
        self._settings = settings
        self._stamp: files.Stamp | None = None
        self._envelopes: dict[str, container.Envelope] = {}
        self._damage: str | None = None
        """Why the store with that stamp could not be parsed."""

    def proof(self, challenge: Challenge, started: Started, now: float, now_ms: int) -> Proof:
        """Find, authenticate and judge Odin's newest report on the launch."""
        issued = authority.decode(started)
        try:
            report = self._find(topology.incarnation_key(issued.expected))
            anchor = identity.read_anchor(keys.ODIN, _read(self._settings.anchor))
            topology.authenticate(report, anchor.public_key, now_ms=now_ms)
            topology.require_about(report, issued, lease_digest=_lease_digest(challenge.launch))
            sequence = OdinSequence(report.signer_identity_id, report.publisher_sequence, report.digest)
            _require_not_replayed(sequence, challenge.last_sequence)
        except (codec.WireError, OSError) as error:
            cause = describe(error) if isinstance(error, OSError) else str(error)
            return Proof("odin", now, now, "silent", f"Odin's store gives no evidence: {cause}")
        verdict: Verdict = "ready" if report.ready else "unready"
        if topology.is_warming(report, issued, incumbent_lease=_lease_digest(challenge.incumbent)):
            verdict = "warming"
        return Proof(
            via="odin",
            asked=now,
            at=now,
            verdict=verdict,
            detail=_describe(report),
            digest=report.signed_presence_sha256,
            adopted=report.observed_write_lease_sha256 is not None,
            capabilities=tuple(map(Capability.of, report.observed_capabilities)),
            sequence=sequence,
        )

    def _find(self, key: str) -> Correlation:
        path = self._settings.topology
        codec.require(path and self._settings.anchor, "settings.toml names no [odin] `topology` and `anchor`")
        stamp = files.stamp(path or "")
        if stamp is None or stamp != self._stamp:
            self._parse(_read(path))
            self._stamp = stamp
        if self._damage:
            raise codec.WireError(self._damage)
        codec.require(key in self._envelopes, "it has no record of this incarnation")
        return Correlation.decode(container.sole_payload((self._envelopes[key],), Correlation.TYPE, Correlation.SCHEMA))

    def _parse(self, content: bytes) -> None:
        self._envelopes, self._damage = {}, None
        try:
            for envelope in container.unpack(content):
                if envelope.type == Correlation.TYPE:
                    self._envelopes[envelope.key] = envelope
        except codec.WireError as error:
            self._damage = str(error)


def _require_not_replayed(new: OdinSequence, last: OdinSequence | None) -> None:
    """Refuse a report that is no newer than the last one from the same signer, unless it is that very one."""
    if last and last != new and last.signer == new.signer:
        codec.require(new.sequence > last.sequence, f"it is replayed, with the sequence {new.sequence}")


def _read(path: str | None) -> bytes:
    codec.require(not os.path.isdir(path or ""), f"{path} is a directory; [odin] must name the file in it")
    return files.read(path or "")


def _lease_digest(launch: Launch | None) -> str | None:
    lease = authority.lease_of(launch) if launch else None
    return lease.digest if lease else None


def _describe(report: Correlation) -> str:
    """What Odin says of the launch, with the first few of its doubts."""
    doubts = [str(disagreement) for disagreement in report.disagreements]
    doubts += [f"{needed.capability} is not ready" for needed in report.dependencies if needed.holds_back]
    return "; ".join([f"Odin says that it is {report.observed_presence_state or 'not heard from'}", *doubts[:3]])
