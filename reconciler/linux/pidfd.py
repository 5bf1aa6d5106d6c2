"""Process descriptors. Portable builds of Python, such as conda's, leave these calls out of `os`."""

import ctypes
import os
import select

# The same on every architecture.
SEND_SIGNAL, OPEN, GET_DESCRIPTOR = 424, 434, 438
WAIT_ON_PIDFD = 3

_libc = ctypes.CDLL(None, use_errno=True)


def open_for(pid: int) -> int:
    """Open a descriptor of whichever process has this pid now."""
    return _call(OPEN, pid, 0)


def has_ended(descriptor: int) -> bool:
    """Whether all the threads of the process have ended."""
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(0))


def send(descriptor: int, number: int) -> None:
    """Send the process a signal."""
    _call(SEND_SIGNAL, descriptor, number, 0, 0)


def borrow(pid: int, descriptor: int) -> int:
    """Duplicate one of another process's descriptors into this one."""
    process = open_for(pid)
    try:
        return _call(GET_DESCRIPTOR, process, descriptor, 0)
    finally:
        os.close(process)


def _call(*arguments: int) -> int:
    result: int = _libc.syscall(*map(ctypes.c_long, arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
