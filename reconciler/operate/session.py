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


def run(
    context: Context,
    tell: Tell,
    *,
    once: bool,
    only: Collection[str] | None = None,
    tick: Callable[[dict[str, Any]], None] | None = None,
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


def ask(
    context: Context,
    requests: Sequence[tuple[str, Request]],
    tell: Tell,
    tick: Callable[[dict[str, Any]], None] | None = None,
) -> list[Reply]:
    """File the requests and wait for their outcomes. If no loop runs, be one for as long as that takes."""
    with contextlib.closing(context.open(writable=True)) as store:
        context.directory(store)
        names = {name for name, _ in requests}
        seen = max((event.id for event in store.events(last=1)), default=0)
        numbers = [store.file(name, request) for name, request in requests]
        try:
            woken = 0.0
            while len(replies := _replies(store, numbers)) < len(numbers):
                if time.monotonic() - woken > WAKE_SECONDS:
                    woken = time.monotonic()
                    if control.call(context.home, control.WAKE) is None:
                        with contextlib.suppress(control.Occupied):
                            only = None if EVERYTHING in names else names
                            return _unfinished(
                                store, requests, numbers, run(context, tell, once=True, only=only, tick=tick)
                            )
                    elif tick and (live := control.call(context.home, control.REPORT)):
                        tick(live)
                time.sleep(POLL_SECONDS)
                for event in store.events(after=seen):
                    seen = event.id
                    if names & {event.target, EVERYTHING}:
                        tell(event.target, Note(event.kind, event.message))
            return replies
        finally:
            # Withdraws whatever no loop has taken up. What has begun goes on.
            with contextlib.suppress(Refusal):
                store.answer(*(Reply(number, False, "withdrawn") for number in numbers))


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


def _replies(store: Store, numbers: list[int]) -> list[Reply]:
    return [reply for reply in store.replies(min(numbers, default=0)) if reply.request in numbers]


def _unfinished(
    store: Store, requests: Sequence[tuple[str, Request]], numbers: list[int], status: dict[str, Any]
) -> list[Reply]:
    """The command's own loop has ended. A request that is still open waits for something outside it."""
    replies = {reply.request: reply for reply in _replies(store, numbers)}
    for number, (name, _) in zip(numbers, requests, strict=True):
        waiting = status["targets"].get(name, {}).get("waiting_for") or "the loop"
        replies.setdefault(number, Reply(number, False, f"{name} is waiting for {waiting}; `reconcile` carries on"))
    return [replies[number] for number in numbers]
