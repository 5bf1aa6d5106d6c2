"""The ways in which a command meets the loop: by being it, by asking it, or by reading what it left."""

import asyncio
import contextlib
import signal
import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from reconciler.desired import lowering, ordering, showing
from reconciler.desired.directory import Directory
from reconciler.desired.document import Rejected
from reconciler.errors import Refusal, unknown_target
from reconciler.loop import control, report
from reconciler.loop.context import Context
from reconciler.loop.engine import Engine, Tell
from reconciler.loop.notify import Notifier
from reconciler.loop.store import Store
from reconciler.model.actions import Note, Reply
from reconciler.model.facts import EVERYTHING, Request
from reconciler.observed import sources

PROFILE = "profile:"
POLL_SECONDS = 0.01
WAKE_SECONDS = 0.5

Tick = Callable[[dict[str, Any]], None]
"""Is shown the status every so often."""


def run(
    context: Context,
    tell: Tell,
    *,
    once: bool,
    only: Collection[str] | None = None,
    tick: Tick | None = None,
) -> dict[str, Any]:
    """Be the loop, and give the status at its end."""

    notifier = Notifier()

    async def main(store: Store) -> dict[str, Any]:
        engine, loop = Engine(context, store, tell, only=only), asyncio.get_running_loop()
        if threading.current_thread() is threading.main_thread():
            loop.add_signal_handler(signal.SIGTERM, engine.stop)
            loop.add_signal_handler(signal.SIGINT, engine.stop)
            loop.add_signal_handler(signal.SIGHUP, engine.scan)

        async def keep_ticking() -> None:
            while tick:
                await asyncio.sleep(0.1)
                tick(engine.report())

        ticking = asyncio.create_task(keep_ticking())
        await engine.run(once=once, ready=notifier.ready)
        ticking.cancel()
        return engine.report()

    with contextlib.closing(context.open(writable=True)) as store, control.lock(context.home):
        return asyncio.run(main(store))


def ask(context: Context, names: Sequence[str], request: Request, tell: Tell, tick: Tick | None) -> dict[str, Reply]:
    """File the request for each target, and wait for the outcomes. If no loop runs, be one until then."""
    with contextlib.closing(context.open(writable=True)) as store:
        context.directory(store)
        if EVERYTHING in names and request.verb != "halt":
            raise Refusal(unknown_target(EVERYTHING, ()))
        seen = max((event.id for event in store.events(last=1)), default=0)
        numbers = {name: store.file(name, request) for name in dict.fromkeys(names)}
        woken, status = 0.0, None
        try:
            while len(replies := _replies(store, numbers)) < len(numbers) and status is None:
                if time.monotonic() - woken > WAKE_SECONDS:
                    woken, status = time.monotonic(), _rouse(context, names, tell, tick)
                time.sleep(POLL_SECONDS)
                for event in store.events(after=seen) if status is None else ():
                    seen = event.id
                    if event.target in names or EVERYTHING in names:
                        tell(event.target, Note(event.kind, event.message))
        finally:
            # Withdraws whatever no loop has taken up. What has begun goes on.
            with contextlib.suppress(Refusal):
                store.answer(*(Reply(number, False, "withdrawn") for number in numbers.values()))
    return {name: replies.get(name) or _still_waiting(name, status or {}) for name in numbers}


def stages(context: Context, selectors: Sequence[str]) -> list[list[str]]:
    """The targets that names and `profile:NAME`s select, or all, grouped so that providers come first."""
    if len(selectors) == 1 and not selectors[0].startswith(PROFILE):
        return [list(selectors)]
    with contextlib.closing(context.open(writable=False)) as store:
        directory = Directory(context.directory(store), context.run_as)
    directory.scan()
    known = directory.targets()
    chosen = set() if selectors else set(known)
    for selector in selectors:
        members = {
            name for name, each in known.items() if each and selector in (PROFILE + one for one in each.profiles)
        }
        if selector.startswith(PROFILE) and not members and selector not in known:
            raise Refusal(f"no binding lists {selector.removeprefix(PROFILE)} in its `profiles`")
        chosen |= members or {selector}
    targets = (sources.completed(target, context.home) for name in chosen if (target := known.get(name)))
    return ordering.stages(dict.fromkeys(chosen, ()) | ordering.needs(targets))


def status(context: Context) -> dict[str, Any]:
    """Without a loop: the store, checked against the processes and the bindings."""
    with contextlib.closing(context.open(writable=False)) as store:
        records, directory = store.records(), Directory(context.directory(store, required=False), context.run_as)
        rejected = []
        if store.setting("bindings") or context.bindings:
            directory.scan()
            rejected = directory.resolve(records.whole).rejected
        views = {name: report.View(record) for name, record in records.whole.items()}
        return report.status(views, records.damaged, rejected, store.clock().time(), loop=False)


def binding(context: Context, name: str) -> dict[str, Any]:
    with contextlib.closing(context.open(writable=False)) as store:
        directory = Directory(context.directory(store), context.run_as)
    directory.scan()
    targets = directory.targets()
    if target := targets.get(name):
        return showing.with_defaults(sources.completed(target, context.home))
    problems = [each.problems for file, each in directory.entries.items() if lowering.stem(file) == name]
    raise Rejected(problems[0]) if name in targets else Refusal(unknown_target(name, targets))


def _rouse(context: Context, names: Sequence[str], tell: Tell, tick: Tick | None) -> dict[str, Any] | None:
    """Wake the loop. If there is none, run one until nothing more happens, and give its last status."""
    if control.call(context.home, control.WAKE) is None:
        with contextlib.suppress(control.Occupied):
            return run(context, tell, once=True, only=None if EVERYTHING in names else names, tick=tick)
    elif tick and (live := control.call(context.home, control.REPORT)):
        tick(live)
    return None


def _replies(store: Store, numbers: dict[str, int]) -> dict[str, Reply]:
    answered = {reply.request: reply for reply in store.replies(min(numbers.values()))}
    return {name: answered[number] for name, number in numbers.items() if number in answered}


def _still_waiting(name: str, status: dict[str, Any]) -> Reply:
    waiting = status["targets"].get(name, {}).get("waiting_for") or "a loop"
    return Reply(0, False, f"{name} is waiting for {waiting}; run `reconcile` to carry on")
