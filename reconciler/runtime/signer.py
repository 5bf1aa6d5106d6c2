"""The one owner of a process's health. Every answer and every heartbeat is signed here."""

import math
import os
import threading
import time
import typing
from collections.abc import Iterable, Mapping

from reconciler.runtime import launch
from reconciler.runtime.lease_holder import LeaseHolder
from reconciler.wire import challenge, codec, expected, presence

LEASE_POLL_SECONDS = 0.05
STATES = typing.get_args(presence.State)


class Signer:
    """Holds the app's health, and signs it. It is safe to use from any thread. Apps get theirs from `current()`."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.host, self.port = launch.address(environ)
        self._credentials = credentials = launch.load(environ)
        self._holder: LeaseHolder | None = None
        if credentials and credentials.lease_path:
            self._holder = LeaseHolder(credentials.lease_path, credentials.authority)
        self._capabilities = presence.minimums(credentials.authority.expected) if credentials else ()
        self._reported: presence.State | None = None
        self._default: presence.State = "warming"
        self._sequence = 0
        self._signing = threading.Lock()
        self._adopted = threading.Event()

    @property
    def managed(self) -> bool:
        """Whether a reconciler started it. False for an app that was started by hand."""
        return self._credentials is not None

    @property
    def state(self) -> presence.State:
        """What the next answer will say."""
        state, _ = self._health()
        return state

    def report(self, state: presence.State) -> None:
        """Set the app's health, until the next report."""
        if state not in STATES:
            raise ValueError(f"the state must be one of {', '.join(STATES)}, not {state!r}")
        self._reported = state

    def started(self) -> None:
        """Be `active`, unless the app has reported something itself."""
        self._default = "active"

    @property
    def capabilities(self) -> tuple[presence.Offer, ...]:
        """What the app says that it offers. At first, that is the minimums that the reconciler expects."""
        return self._capabilities

    @capabilities.setter
    def capabilities(self, offers: Iterable[presence.Offer]) -> None:
        ordered = tuple(sorted(offers, key=expected.contract_of))
        codec.require(expected.SORTED.holds(ordered), "capabilities must be at most 256, without duplicates")
        self._capabilities = ordered

    @property
    def holds_lease(self) -> bool:
        """Whether the app may write its state now. Always true for an app that needs no lease."""
        return self._holder is None or self._holder.held() is not None

    def wait_for_lease(self, timeout: float | None = None) -> bool:
        """Block until `holds_lease`; False if `timeout` seconds pass first.

        The lease is granted only after an answered challenge, so another thread has to be serving.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while not self.holds_lease:
            if (remaining := deadline - time.monotonic()) <= 0:
                return False
            # The challenge that follows a grant ends the wait; the poll covers a grant with none after it.
            self._adopted.clear()
            self._adopted.wait(min(remaining, LEASE_POLL_SECONDS))
        return True

    def endpoint_of(self, capability: str) -> str | None:
        """Return the stable endpoint of the provider that was selected for one of the recipe's dependencies."""
        if self._credentials:
            for dependency in self._credentials.authority.expected.dependencies:
                if dependency.capability == capability:
                    return dependency.provider_endpoint
        return None

    def answer(self, request: bytes) -> bytes:
        """Return the signed response to a challenge. Raises `WireError` for anything else."""
        message_id = challenge.parse_request(request, self._require_credentials().authority.expected.target)
        return challenge.response(message_id, self._sign(challenge.detail(message_id), asked=True))

    def heartbeat(self) -> presence.Presence:
        """Return a presence that nobody asked for. It names no nonce, so it can never pass for an answer."""
        return self._sign("heartbeat", asked=False)

    def _require_credentials(self) -> launch.Credentials:
        if self._credentials is None:
            raise codec.WireError("this app was not started by a reconciler, so it has nothing to prove")
        return self._credentials

    def _sign(self, detail: str, *, asked: bool) -> presence.Presence:
        credentials = self._require_credentials()
        with self._signing:
            state, lease_digest = self._health()
            # Counting in the host's microseconds keeps the sequence rising across the workers of one launch.
            self._sequence = max(self._sequence + 1, time.monotonic_ns() // 1000)
            signed = presence.sign(
                credentials.authority,
                provider_key=credentials.provider_key,
                launch_key=credentials.launch_key,
                state=state,
                detail=detail,
                capabilities=self._capabilities,
                lease_digest=lease_digest,
                sequence=self._sequence,
                observed_ms=time.time_ns() // 1_000_000,
            )
            if self._holder and state == "warming":
                self._holder.signed_warming(signed.digest, asked=asked)
        return signed

    def _health(self) -> tuple[presence.State, str | None]:
        """Return the state to sign, and the lease to name with it."""
        state = self._reported or self._default
        if self._holder is None:
            return state, None
        if lease_digest := self._holder.held():
            self._adopted.set()
            if state == "warming":
                return state, None  # A warming presence may name no lease.
            return state, lease_digest
        # Only a warming answer can earn a lease, so going back to it is what makes a lost one recoverable.
        return ("failed" if state == "failed" else "warming"), None


_current: Signer | None = None
_loading = threading.Lock()


def current() -> Signer:
    """Return this process's signer. The first call loads the launch, and raises `LaunchError` if it is broken."""
    global _current
    with _loading:
        if _current is None:
            _current = Signer(os.environ)
            if _current.managed:
                # The descriptors are files. A server that looks later must not take them for its sockets.
                os.environ.pop("LISTEN_FDS", None)
                os.environ.pop("LISTEN_PID", None)
        return _current
