"""Asks a launch to prove itself, in the way of its class, and reports what came back."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from reconciler.drivers import handles
from reconciler.home import Home
from reconciler.linux import clock, members, processes, sockets
from reconciler.model import authority
from reconciler.model.actions import Challenge
from reconciler.model.facts import Proof, Verdict
from reconciler.model.record import Started
from reconciler.model.target import ANY_HOST, SIGNING, Address, Capability, Route
from reconciler.nginx import fragments
from reconciler.observed import exchange, guards
from reconciler.observed.gateways import Gateway
from reconciler.wire import challenge, codec

MAX_AT_ONCE = 256
PATIENCE = 1.0
SETTLE = 0.25
"""Covers a request that nginx has matched to the old backend but not yet connected for."""
VERDICTS: dict[str, Verdict] = {"active": "ready", "warming": "warming", "degraded": "unready", "failed": "refused"}
NO_RESPONDER = (
    "; the app must answer it, for instance with `reconciler.runtime`, or else set `health_path` in the binding"
)


@dataclass(frozen=True)
class _Question:
    challenge: Challenge
    started: Started
    route: Route
    backend: Address
    answer: Callable[..., Proof]


class Prover:
    def __init__(self, home: Home, time: Callable[[], float]) -> None:
        self._home = home
        self._time = time
        self._routine = asyncio.Semaphore(MAX_AT_ONCE)

    async def prove(self, asked: Challenge) -> Proof:
        async with self._routine if asked.via == "stable" else contextlib.nullcontext():
            began = self._time()
            while True:
                proof, listening = await self._ask(asked)
                waited = self._time() - began
                if listening or not asked.patient:
                    return proof
                if waited > PATIENCE:
                    return replace(proof, detail=proof.detail + _elsewhere(asked))
                # Nothing signals that another process has bound a port, so knock, ever more slowly.
                await asyncio.sleep(min(max(waited, _age(asked)) / 20, PATIENCE / 4))

    async def _ask(self, asked: Challenge) -> tuple[Proof, bool]:
        began, started, route = self._time(), asked.launch.started, asked.target.route

        def answer(verdict: Verdict, detail: str, **signed: Any) -> Proof:
            return Proof(asked.via, began, self._time(), verdict, detail, **signed)

        if not (started and started.backend and route):
            return answer("refused", "it has no port to be challenged on"), True
        question = _Question(asked, started, route, started.backend, answer)
        signed = asked.readiness in SIGNING
        try:
            return await (self._signed(question) if signed else self._plain(question)), True
        except exchange.Silent as silence:
            return answer("silent", str(silence)), not isinstance(silence, exchange.NotListening)
        except (exchange.Garbled, codec.WireError) as error:
            return answer("refused" if signed else "unready", str(error)), True

    async def _signed(self, question: _Question) -> Proof:
        asked = question.challenge
        nonce = f"{'route' if asked.via == 'stable' else 'candidate'}-{secrets.token_hex(16)}"
        request, sent_ms = challenge.request(asked.target.name, nonce), clock.wall_ms()
        response = await self._exchange(question, request)
        if isinstance(response, int):
            passing = response >= 500 and response != 501
            detail = f"the challenge at {challenge.PATH} {self._answered(question, response)}"
            return question.answer("unready" if passing else "refused", detail + NO_RESPONDER * (not passing))
        lease = authority.lease_of(asked.launch)
        presence = challenge.judge(
            response,
            authority.decode(question.started),
            message_id=nonce,
            challenged_ms=sent_ms,
            received_ms=clock.wall_ms(),
            lease_digest=lease.digest if lease else None,
        )
        return question.answer(
            VERDICTS[presence.state],
            f"the app signed that it is {presence.state}",
            digest=presence.digest,
            adopted=presence.write_lease_sha256 is not None,
            capabilities=tuple(map(Capability.of, presence.capabilities)),
        )

    async def _exchange(self, question: _Question, request: bytes) -> bytes | int:
        """The answer, or the HTTP status that came instead."""
        if question.route.transport == "rudp":
            return await exchange.rudp(_address(question), request)
        async with _connect(question) as connection:
            if question.route.transport == "tcp":
                return await exchange.framed(connection, request)
            headers = self._headers(question) | dict.fromkeys(("Content-Type", "Accept"), challenge.CONTENT_TYPE)
            status, response = await exchange.http(connection, challenge.PATH, headers, request)
        return response if status // 100 == 2 else status

    async def _plain(self, question: _Question) -> Proof:
        path, protocol = question.challenge.target.health_path, question.route.listener.protocol
        seen = f"{question.backend} is bound"
        if protocol == "tcp":
            async with _connect(question) as connection:
                if path:
                    status, _ = await exchange.http(connection, path, self._headers(question))
                    seen = f"GET {path} {self._answered(question, status)}"
                    if status // 100 != 2:
                        return question.answer("unready", seen)
        inodes = sockets.reaching(protocol, question.backend)
        if not inodes:
            raise exchange.NotListening(f"nothing listens on {question.backend}")
        if await self._foreign(question, inodes):
            return question.answer("refused", f"{question.backend} is held by a process that is not this launch's")
        return question.answer("ready", seen)

    async def _foreign(self, question: _Question, inodes: set[int]) -> bool:
        asked, leader = question.challenge, handles.process_of(question.started.handle)
        if not (inodes := sockets.without_those_of(inodes, processes.descendants(leader.pid))):
            return False
        release = self._home.release(asked.target.name, asked.launch.workload, asked.launch.directory_id)
        strays = await asyncio.to_thread(members.of_launch, leader, asked.launch.id, release)
        inodes = sockets.without_those_of(inodes, (each.pid for each in strays))
        # A worker that has just been replaced may have taken its own socket with it.
        return bool(inodes & sockets.reaching(question.route.listener.protocol, question.backend))

    def _answered(self, question: _Question, status: int) -> str:
        """nginx answers 502 in place of an answer that it finds malformed, and says why only in its log."""
        listener = question.route.listener
        ours = status == 502 and question.challenge.via == "stable" and listener.shareable
        hint = f" (see {Gateway.of(self._home, listener).error_log})" if ours else ""
        return f"was answered with HTTP {status}{hint}"

    def _headers(self, question: _Question) -> dict[str, str]:
        """What the app would see from the gateway, so that it treats both ways alike."""
        listener = question.route.listener
        headers = {"Host": _host_name(question.route) or str(_reachable(listener.address))}
        if question.challenge.via == "stable" and listener.driver == "http":
            return headers | {fragments.CHALLENGE_HEADER: guards.secret_for(self._home, listener)}
        return headers | ({"X-Forwarded-Proto": "https"} if listener.certificate else {})


async def await_idle(backend: Address | None) -> None:
    await asyncio.sleep(SETTLE)
    while backend and sockets.connections(backend):
        await asyncio.sleep(0.1)


def _connect(question: _Question) -> contextlib.AbstractAsyncContextManager[exchange.Connection]:
    secured = question.challenge.via == "stable" and question.route.listener.certificate
    return exchange.connect(_address(question), tls_name=(_host_name(question.route) or "") if secured else None)


def _address(question: _Question) -> Address:
    return _reachable(question.route.listener.address) if question.challenge.via == "stable" else question.backend


def _host_name(route: Route) -> str | None:
    return None if route.listener.names == (ANY_HOST,) else route.listener.names[0]


def _reachable(address: Address) -> Address:
    return Address({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address.host, address.host), address.port)


def _age(asked: Challenge) -> float:
    started = asked.launch.started
    return (clock.wall_ms() - authority.decode(started).activation.issued_at_unix_millis) / 1000 if started else 0


def _elsewhere(asked: Challenge) -> str:
    """The commonest first mistake is an app that ignores the port it is given."""
    if not (asked.launch.started and asked.target.route):
        return ""
    own = set().union(*map(sockets.held_by, processes.descendants(handles.process_of(asked.launch.started.handle).pid)))
    found = [each.address for each in sockets.listeners(asked.target.route.listener.protocol) if each.inode in own]
    if not found or asked.launch.backend in found:
        return ""
    return f"; the app listens on {found[0]} instead: have it use $HOST and $PORT, or put {{port}} in its command"
