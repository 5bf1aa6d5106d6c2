"""How a command that leaves things half done responds to being ended."""

import signal


def interrupt_when_ended() -> None:
    """Treat SIGTERM and SIGHUP as Ctrl-C, so that what was stopped is started again and what is half written goes."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under `nohup`.
            signal.signal(number, signal.default_int_handler)
