"""Brings the keeper back when it is killed, with or without a loop."""

import os
import signal


class Guard:
    """A shell that turns into a new keeper when this one dies.

    If the shell dies first, `descriptor` reports an error, and the keeper starts another.
    """

    def __init__(self, command: list[str]) -> None:
        # The command is in variables, so that killing the keeper by a pattern of its name spares the guard.
        words = {f"WORD{number}": word for number, word in enumerate(command)}
        quoted = " ".join(f'"${name}"' for name in words)
        # Nothing is written to this pipe, so the shell's `read` ends only when the keeper does.
        reader, self.descriptor = os.pipe()
        try:
            self._pid = os.posix_spawn(
                "/bin/sh",
                ["sh", "-c", f"read -r _; exec {quoted} </dev/null", "log-guard"],
                words,
                file_actions=[(os.POSIX_SPAWN_DUP2, reader, 0)],
                setpgroup=0,
            )
        except OSError:
            os.close(self.descriptor)
            raise
        finally:
            os.close(reader)

    def stop(self) -> None:
        """End the guard, so that it starts no keeper."""
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        os.close(self.descriptor)
