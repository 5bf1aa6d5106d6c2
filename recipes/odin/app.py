#!/usr/bin/env python3
"""A stand-in for Odin. It is not Odin: it only correlates presences with the projection, in Odin's formats."""

import argparse
import contextlib
import os
import queue
import secrets
import threading
import time
from pathlib import Path
from typing import Any

from correlator import Correlator

from reconciler import runtime
from reconciler.runtime import responder
from reconciler.wire import identity, keys, presence, topology

RESTAMP = "RESTAMP" in os.environ
"""Sign every record anew on every pass, as a busy Odin does, and not only when a fact has changed."""
PASS_SECONDS = 0.002 if RESTAMP else 0.1
HEARTBEAT_SECONDS = 5

inbox: queue.Queue[presence.Presence] = queue.Queue(1024)


def receive(message: dict[str, Any]) -> None:
    with contextlib.suppress(queue.Full):
        inbox.put_nowait(topology.published(message))


def write(path: Path, data: bytes, mode: int = 0o644) -> None:
    draft = path.with_suffix(".new")
    draft.touch(mode)
    draft.write_bytes(data)
    draft.replace(path)


def own_key(state: Path) -> keys.Key:
    """A real Odin is given its identity. This one makes its own, and puts the anchor beside its store."""
    private = state / "identity.cc"
    if not private.exists():
        seed, nonce = secrets.token_bytes(32), secrets.token_bytes(32)
        made = identity.enroll(keys.ODIN, seed=seed, nonce=nonce, machine_id="stand-in", created_ms=now_ms())
        write(private, made, 0o600)
    write(state / "anchor.cc", identity.anchor_of(keys.ODIN, private.read_bytes()))
    return identity.unlock(keys.ODIN, private.read_bytes(), None)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--state-root", type=Path, required=True)
    for option in ("--idunn-projection", "--idunn-anchor"):
        parser.add_argument(option, type=Path, required=True, help="absolute, or relative to the state root")
    options, signer = parser.parse_args(), runtime.current()
    state, beaten, stored = options.state_root, 0.0, b""
    trusted = identity.read_anchor(keys.IDUNN, (state / options.idunn_anchor).read_bytes())
    server = responder.Responder(signer, {topology.PUBLICATION: receive})
    threading.Thread(target=server.serve_forever, daemon=True).start()

    signer.wait_for_lease()
    correlator = Correlator(own_key(state), trusted.public_key)
    signer.report("active")
    while signer.wait_for_lease():
        heard = []
        with contextlib.suppress(queue.Empty):
            heard.append(inbox.get(timeout=PASS_SECONDS))
        with contextlib.suppress(FileNotFoundError):
            correlator.project((state / options.idunn_projection).read_bytes())
        for signed in heard:
            correlator.hear(signed, now_ms())
        if time.monotonic() - beaten > HEARTBEAT_SECONDS and correlator.hear(signer.heartbeat(), now_ms()):
            beaten = time.monotonic()
        if (store := correlator.store(now_ms(), restamp=RESTAMP)) != stored:
            write(state / "topology.cc", stored := store)


if __name__ == "__main__":
    main()
