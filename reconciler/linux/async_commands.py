"""Short runs of the host's own programs, which the event loop awaits."""

import asyncio

from reconciler.linux import commands
from reconciler.linux.commands import Stalled, find

__all__ = ["Stalled", "find", "run"]

STDOUT, STDERR = 1, 2


class _Run(asyncio.SubprocessProtocol):
    """Unlike asyncio's `Process`, it tells a program's exit from the closing of pipes that its children hold."""

    def __init__(self) -> None:
        self.output = {STDOUT: bytearray(), STDERR: bytearray()}
        self.exited, self.finished = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.output[fd] += data

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.finished.set()


async def run(*argv: str, seconds: float = 30) -> str:
    """Return what the program printed. A failure is a `Refusal` with the end of what it said.

    At the limit, or if the caller is cancelled, the program is killed together with all that it started.
    """
    starting = asyncio.create_task(
        asyncio.get_running_loop().subprocess_exec(
            _Run,
            find(argv[0]),
            *argv[1:],
            stdin=asyncio.subprocess.DEVNULL,
            env=commands.environment(),
            start_new_session=True,
        )
    )
    try:
        # If the start itself were cancelled, asyncio would kill only the program, and then wait for its children.
        transport, running = await asyncio.shield(starting)
    except asyncio.CancelledError:
        transport, running = await starting
        await _kill(transport, running)
        transport.close()
        raise
    try:
        if not await _happens(running.finished, seconds):
            raise Stalled(argv[0], seconds)
    except BaseException:
        await _kill(transport, running)
        raise
    finally:
        transport.close()
    printed, said = bytes(running.output[STDOUT]), bytes(running.output[STDERR])
    return commands.outcome(argv[0], transport.get_returncode() or 0, printed, said)


async def _kill(transport: asyncio.SubprocessTransport, running: _Run) -> None:
    commands.kill(transport.get_pid(), collected=running.exited.is_set())
    await _happens(running.exited, commands.DEATH_SECONDS)


async def _happens(event: asyncio.Event, seconds: float) -> bool:
    try:
        async with asyncio.timeout(seconds):
            return await event.wait()
    except TimeoutError:
        return False
