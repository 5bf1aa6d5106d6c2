"""Tells systemd, if it started the loop, that the loop is ready and still turning."""

import asyncio
import contextlib
import os
import socket


class Notifier:
    def __init__(self) -> None:
        # Taken out of the environment, so that no child speaks for the loop.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        self._interval = int(os.environ.pop("WATCHDOG_USEC", "0")) / 4e6

    def ready(self) -> None:
        self._send(b"READY=1")
        if self._interval:
            self._pulse()

    def _pulse(self) -> None:
        self._send(b"WATCHDOG=1")
        asyncio.get_running_loop().call_later(self._interval, self._pulse)

    def _send(self, message: bytes) -> None:
        if self._address:
            address = f"\0{self._address[1:]}" if self._address.startswith("@") else self._address
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
                link.sendto(message, socket.MSG_DONTWAIT, address)
