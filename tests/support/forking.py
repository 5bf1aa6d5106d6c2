"""Runs `reconcile` in a fork of a process that has imported it, as imports take most of a short command's time.

The command still gets a process of its own, with its own arguments, variables, directory and output.
Commands with a prefix, and those of the guide and the demo, are started from scratch, so the imports are tested too.
"""

import contextlib
import functools
import gc
import json
import os
import resource
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import traceback

RLIMIT_LOCKS = 10
TIMEOUT_SECONDS = 120
NUMBER = struct.Struct("i")


class Forked:
    """Like `subprocess.Popen`. `mark` becomes the command's limit on file locks."""

    def __init__(self, python, arguments, environment, directory, mark, stdout, stderr):
        self._link, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(_server(python), [b"run"], [theirs.fileno(), stdout.fileno(), stderr.fileno()])
        self._link.sendall(json.dumps([arguments, environment, str(directory), mark]).encode() + b"\n")
        self.returncode = None
        self.pid = self._receive(TIMEOUT_SECONDS)

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def poll(self):
        with contextlib.suppress(BlockingIOError):
            return self.wait(0)

    def wait(self, timeout=TIMEOUT_SECONDS):
        if self.returncode is None:
            self.returncode = self._receive(timeout)
            self._link.close()
        return self.returncode

    def _receive(self, timeout):
        self._link.settimeout(timeout)
        return NUMBER.unpack(self._link.recv(NUMBER.size))[0]


def run(python, arguments, environment, directory, mark):
    """Like `subprocess.run` with captured text."""
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        status = Forked(python, arguments, environment, directory, mark, stdout, stderr).wait()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.read())


@functools.cache
def _server(python):
    """It ends when this process does."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        os.posix_spawn(
            python, [python, "-P", __file__], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)]
        )
    return ours


def preload():
    """Do once what every command would do first."""
    from reconciler.backup import restoring, taking  # noqa: F401
    from reconciler.cli import commands, progress  # noqa: F401
    from reconciler.desired import binding_schema, settings
    from reconciler.loop import engine  # noqa: F401
    from reconciler.model import codec, record
    from reconciler.operate import doctor, foreground, preview  # noqa: F401

    list(commands.Commands().values())
    for model in (binding_schema.Binding, settings.Settings):
        model.model_rebuild()
    codec.dumps(record.Record("any"))
    gc.freeze()  # Or each fork's first collection copies every page.


def _serve():
    preload()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(requests, 16, 3)[1]:
        if os.fork() == 0:
            _report(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _report(link, stdout, stderr):
    """Run one command in a child, and send back its pid, and then how it ended."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with socket.socket(fileno=link) as client:
        request = json.loads(client.makefile().readline())
        if (pid := os.fork()) == 0:
            client.close()
            for number, source in enumerate((os.open(os.devnull, os.O_RDONLY), stdout, stderr)):
                os.dup2(source, number)
                os.close(source)
            os._exit(_command(*request))
        client.sendall(NUMBER.pack(pid))
        client.sendall(NUMBER.pack(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
    os._exit(0)


def _command(arguments, environment, directory, mark):
    from reconciler import cli

    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    resource.setrlimit(RLIMIT_LOCKS, (mark, resource.getrlimit(RLIMIT_LOCKS)[1]))
    sys.argv[1:] = arguments
    try:
        cli.main()
    except SystemExit as ending:
        return ending.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 1


if __name__ == "__main__":
    _serve()
