"""Short runs of the host's own programs, which the event loop awaits."""

import asyncio

from reconciler.linux import commands
from reconciler.linux.commands import Stalled, find

__all__ = ["Stalled", "find", "run"]

STDOUT, STDERR = 1, 2


class _Watcher(asyncio.SubprocessProtocol):
    """Collects a program's output, and says when it has exited and when its pipes have closed too.

    asyncio's `Process` does not tell those apart, and the program's children may hold the pipes open.
    """

    def __init__(self) -> None:
        self.output = {STDOUT: bytearray(), STDERR: bytearray()}
        self.exited = asyncio.Event()
        self.finished = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.output[fd] += data

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.finished.set()


async def run(*argv: str, seconds: float = 30) -> str:
    """Run a program, and return what it printed. A failure is a `Refusal` with its last words.

    At the limit, or if the caller is cancelled, the program is killed together with all that it started.
    """
    starting = asyncio.create_task(
        asyncio.get_running_loop().subprocess_exec(
            _Watcher,
            find(argv[0]),
            *argv[1:],
            stdin=asyncio.subprocess.DEVNULL,
            env=commands.environment(),
            start_new_session=True,
        )
    )
    try:
        # If the start itself were cancelled, asyncio would kill only the program, and then wait for its children.
        transport, watcher = await asyncio.shield(starting)
    except asyncio.CancelledError:
        transport, watcher = await starting
        await _kill(transport, watcher)
        transport.close()
        raise
    try:
        if not await _is_set_within(watcher.finished, seconds):
            raise Stalled(argv[0], seconds)
    except BaseException:
        await _kill(transport, watcher)
        raise
    finally:
        transport.close()
    stdout, stderr = bytes(watcher.output[STDOUT]), bytes(watcher.output[STDERR])
    return commands.outcome(argv[0], transport.get_returncode() or 0, stdout, stderr)


async def _kill(transport: asyncio.SubprocessTransport, watcher: _Watcher) -> None:
    commands.kill(transport.get_pid(), collected=watcher.exited.is_set())
    await _is_set_within(watcher.exited, commands.KILL_SECONDS)


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    try:
        async with asyncio.timeout(seconds):
            return await event.wait()
    except TimeoutError:
        return False
