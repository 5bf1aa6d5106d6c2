"""The loop's end of the control socket. A command sends one byte: for the status, or to say that it filed a request."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable

from reconciler import control
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.status.shapes import Status


async def start(home: Home, report: Callable[[], Status], on_wake: Callable[[], Awaitable[None]]) -> asyncio.Server:
    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, Refusal, asyncio.CancelledError):
            if await reader.read(1) == control.REPORT:
                writer.write(json.dumps(report()).encode())
            else:
                await on_wake()
                writer.write(b"{}")
            await writer.drain()

    return await asyncio.start_unix_server(serve, sock=control.listen(home))
