"""The two ways in which a command meets the loop: by asking it, or by being it."""

import asyncio
import contextlib
import signal
import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from reconciler import control
from reconciler.errors import Refusal, unknown_target
from reconciler.loop import notify
from reconciler.model.actions import Note, Reply
from reconciler.model.facts import EVERYTHING, Request
from reconciler.store.context import Context
from reconciler.store.database import REQUEST_LAPSE, Store

POLL_SECONDS = 0.01
WAKE_SECONDS = 0.5

Tell = Callable[[str, Note], None]
Tick = Callable[[dict[str, Any]], None]
"""Is shown the status every so often."""


def run(context: Context, tell: Tell, *, once: bool, tick: Tick | None = None) -> dict[str, Any]:
    """Be the loop, and give the status at its end."""
    notifier = notify.Notifier()
    while True:
        with contextlib.closing(context.open(writable=True)) as store, control.lock(context.home):
            if status := _be_the_loop(context, store, tell, notifier, once=once, only=None, tick=tick):
                return status


def _be_the_loop(
    context: Context,
    store: Store,
    tell: Tell,
    notifier: notify.Notifier,
    *,
    once: bool,
    only: Collection[str] | None,
    tick: Tick | None,
) -> dict[str, Any] | None:
    """The status at its end, or None if it ended because its store was replaced. The caller holds the lock."""
    from reconciler.loop.engine import Engine  # Slow to import, and asking a loop that runs can do without it.

    async def main() -> dict[str, Any] | None:
        engine, loop = Engine(context, store, tell, only=only), asyncio.get_running_loop()
        terminated = asyncio.Event()
        handlers: dict[int, Callable[[], None]] = {}
        if threading.current_thread() is threading.main_thread():
            on_term = engine.stop if once else terminated.set
            handlers = {signal.SIGTERM: on_term, signal.SIGINT: engine.stop, signal.SIGHUP: engine.scan}
        for number, handler in handlers.items():
            loop.add_signal_handler(number, handler)

        async def keep_ticking() -> None:
            while tick:
                await asyncio.sleep(0.1)
                tick(engine.report())

        async def end_when_told() -> None:
            await terminated.wait()
            if await asyncio.to_thread(notify.host_is_shutting_down):
                notifier.stopping_everything()
                await engine.inbox.halt_for_shutdown()
            else:
                engine.stop()

        companions = [asyncio.create_task(keep_ticking()), asyncio.create_task(end_when_told())]
        await engine.run(once=once, ready=notifier.ready)
        for companion in companions:
            companion.cancel()
        for number in handlers:  # asyncio would first close the socket that they write to.
            loop.remove_signal_handler(number)
        return None if engine.lost_store else engine.report()

    return asyncio.run(main())


def ask(context: Context, names: Sequence[str], request: Request, tell: Tell, tick: Tick | None) -> dict[str, Reply]:
    """File the request for each target, and wait for the outcomes. If no loop runs, be one until then."""
    with contextlib.closing(context.open(writable=True)) as store:
        context.directory(store)
        if EVERYTHING in names and request.verb != "halt":
            raise Refusal(unknown_target(EVERYTHING, ()))
        seen = store.last_event()
        numbers = {name: store.file(name, request) for name in dict.fromkeys(names)}
        woken, renewed, status = 0.0, time.monotonic(), None
        try:
            while len(replies := _replies(store, numbers)) < len(numbers) and status is None:
                if time.monotonic() - renewed > REQUEST_LAPSE / 6:
                    renewed = time.monotonic()
                    with contextlib.suppress(Refusal):
                        store.renew(numbers.values())
                if time.monotonic() - woken > WAKE_SECONDS:
                    woken, status = time.monotonic(), _rouse(context, numbers, tell, tick)
                time.sleep(POLL_SECONDS)
                if store.is_replaced():
                    raise Refusal("the store was replaced meanwhile, so the outcome is unknown; see `reconcile status`")
                for event in store.events(after=seen) if status is None else ():
                    seen = event.id
                    if event.target in names or EVERYTHING in names:
                        tell(event.target, Note(event.kind, event.message))
        finally:
            # Withdraws whatever no loop has taken up. What has begun goes on.
            with contextlib.suppress(Refusal):
                store.answer(*(Reply(number, False, "withdrawn") for number in numbers.values()))
    return {name: replies.get(name) or _still_waiting(name, status or {}) for name in numbers}


def _rouse(context: Context, numbers: dict[str, int], tell: Tell, tick: Tick | None) -> dict[str, Any] | None:
    """Wake the loop. If there is none, run one until nothing more happens, and give its last status."""
    if control.call(context.home, control.WAKE) is None:
        with (
            contextlib.suppress(control.Occupied),
            control.lock(context.home),
            contextlib.closing(context.open(writable=True)) as store,
        ):
            # A loop may have answered and left just now. After `down --all`, another would start everything again.
            if len(_replies(store, numbers)) < len(numbers):
                return _be_the_loop(context, store, tell, notify.Notifier(), once=True, only=numbers, tick=tick)
    elif tick and (live := control.call(context.home, control.REPORT)):
        tick(live)
    return None


def _replies(store: Store, numbers: dict[str, int]) -> dict[str, Reply]:
    answered = {reply.request: reply for reply in store.replies(min(numbers.values()))}
    return {name: answered[number] for name, number in numbers.items() if number in answered}


def _still_waiting(name: str, status: dict[str, Any]) -> Reply:
    waiting = status["targets"].get(name, {}).get("waiting_for") or "a loop"
    return Reply(0, False, f"{name} is waiting for {waiting}; run `reconcile` to carry on")
