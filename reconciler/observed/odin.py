"""Odin's signed word on a launch, read from its store. Whatever is wrong with it is only "no evidence"."""

import os
from dataclasses import replace

from reconciler.desired.settings import OdinTable
from reconciler.errors import describe
from reconciler.linux import files
from reconciler.model import authority
from reconciler.model.actions import Challenge
from reconciler.model.facts import Proof, Verdict
from reconciler.model.record import Launch, OdinSequence, Started
from reconciler.model.target import Capability
from reconciler.wire import codec, container, identity, keys, topology


class Topology:
    """Parses the store once for each change, however many targets ask."""

    def __init__(self, settings: OdinTable) -> None:
        self._settings = settings
        self._stamp: files.Stamp | None = None
        self._envelopes: dict[str, container.Envelope] | str = {}

    def proof(self, asked: Challenge, started: Started, now: float, now_ms: int) -> Proof:
        launched = authority.decode(started)
        try:
            found = self._find(topology.incarnation_key(launched.expected))
            anchor = identity.read_anchor(keys.ODIN, _read(self._settings.anchor))
            topology.authenticate(found, anchor.public_key, now_ms=now_ms)
            topology.require_about(found, launched, lease_digest=_lease_digest(asked.launch))
            number = OdinSequence(found.signer_identity_id, found.publisher_sequence, found.digest)
            last = asked.last_sequence
            replayed = last and last != number and last.signer == number.signer and number.sequence <= last.sequence
            codec.require(not replayed, f"it is replayed, with the sequence {number.sequence}")
        except (codec.WireError, OSError) as error:
            cause = describe(error) if isinstance(error, OSError) else str(error)
            return Proof("odin", now, now, "silent", f"Odin's store gives no evidence: {cause}")
        verdict: Verdict = "ready" if found.ready else "unready"
        if topology.is_warming(found, launched, incumbent_lease=_lease_digest(asked.incumbent)):
            verdict = "warming"
        return replace(
            Proof("odin", now, now, verdict, _told(found), found.signed_presence_sha256),
            adopted=found.observed_write_lease_sha256 is not None,
            capabilities=tuple(map(Capability.of, found.observed_capabilities)),
            sequence=number,
        )

    def _find(self, key: str) -> topology.Correlation:
        path = self._settings.topology
        codec.require(path and self._settings.anchor, "settings.toml names no [odin] `topology` and `anchor`")
        stamp = files.stamp(path or "")
        if stamp is None or stamp != self._stamp:
            data, self._stamp = _read(path), stamp
            try:
                self._envelopes = {
                    each.key: each for each in container.unpack(data) if each.type == topology.Correlation.TYPE
                }
            except codec.WireError as error:
                self._envelopes = str(error)
        if isinstance(self._envelopes, str):
            raise codec.WireError(self._envelopes)
        codec.require(key in self._envelopes, "it has no record of this incarnation")
        kind = topology.Correlation
        return kind.decode(container.sole_payload((self._envelopes[key],), kind.TYPE, kind.SCHEMA))


def _read(path: str | None) -> bytes:
    codec.require(not os.path.isdir(path or ""), f"{path} is a directory; [odin] must name the file in it")
    return files.read(path or "")


def _lease_digest(launch: Launch | None) -> str | None:
    lease = authority.lease_of(launch) if launch else None
    return lease.digest if lease else None


def _told(found: topology.Correlation) -> str:
    doubts = [
        *map(str, found.disagreements),
        *(f"{each.capability} is not ready" for each in found.dependencies if each.holds_back),
    ]
    return "; ".join([f"Odin says that it is {found.observed_presence_state or 'not heard from'}", *doubts[:3]])
