"""The loop's dealings with systemd: it reports that it is ready and still turning, and asks why it is stopped."""

import asyncio
import contextlib
import os
import socket
import subprocess

SHUTDOWN_SECONDS = 86400


def host_is_shutting_down() -> bool:
    """Whether the systemd that runs this user's services is stopping them all, and not just the loop."""
    if not os.path.isdir("/run/systemd/system"):
        return False
    for manager in ["--system", "--user"] if os.geteuid() else ["--system"]:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            asked = subprocess.run(["systemctl", manager, "is-system-running"], capture_output=True, timeout=5)
            if asked.stdout.strip() == b"stopping":
                return True
    return False


class Notifier:
    def __init__(self) -> None:
        # Taken out of the environment, so that no child speaks for the loop.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        self._interval = int(os.environ.pop("WATCHDOG_USEC", "0")) / 4e6

    def ready(self) -> None:
        self._send(b"READY=1")
        if self._interval:
            self._pulse()

    def stopping_everything(self) -> None:
        """Ask for the time that the apps may need. Each of their stops has its own limit."""
        self._send(b"STOPPING=1\nEXTEND_TIMEOUT_USEC=%d" % (SHUTDOWN_SECONDS * 1_000_000))

    def _pulse(self) -> None:
        self._send(b"WATCHDOG=1")
        asyncio.get_running_loop().call_later(self._interval, self._pulse)

    def _send(self, message: bytes) -> None:
        if self._address:
            address = f"\0{self._address[1:]}" if self._address.startswith("@") else self._address
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
                link.sendto(message, socket.MSG_DONTWAIT, address)
