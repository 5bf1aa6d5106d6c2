"""Process descriptors. Portable builds of Python, such as conda's, leave these calls out of `os`."""

import ctypes
import os

# The same on every architecture.
SEND_SIGNAL, OPEN = 424, 434
WAIT_ON_PIDFD = 3

_libc = ctypes.CDLL(None, use_errno=True)


def of(pid: int) -> int:
    return _call(OPEN, pid, 0)


def send(descriptor: int, number: int) -> None:
    _call(SEND_SIGNAL, descriptor, number, 0, 0)


def _call(*arguments: int) -> int:
    result: int = _libc.syscall(*map(ctypes.c_long, arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
