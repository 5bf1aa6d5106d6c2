"""Runs `reconcile` in a fork of a process that has imported it, as imports take most of a short command's time.

The command still gets a process of its own, with its own arguments, variables, directory and output.
Loops, and commands with a prefix, are started from scratch, so the imports are tested too.
"""

import functools
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import traceback

RLIMIT_LOCKS = 10
TIMEOUT_SECONDS = 120


def run(python, arguments, environment, directory, mark):
    """Like `subprocess.run` with captured text. `mark` becomes the command's limit on file locks."""
    ours, theirs = socket.socketpair()
    with ours, tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        with theirs:
            socket.send_fds(_server(python), [b"run"], [theirs.fileno(), stdout.fileno(), stderr.fileno()])
        ours.sendall(json.dumps([arguments, environment, str(directory), mark]).encode() + b"\n")
        ours.settimeout(TIMEOUT_SECONDS)
        status = int(ours.makefile().readline())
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


def _serve():
    from reconciler.backup import restoring, taking  # noqa: F401
    from reconciler.cli import progress, statuses  # noqa: F401
    from reconciler.desired import binding, settings
    from reconciler.loop import engine  # noqa: F401
    from reconciler.model import codec, record
    from reconciler.operate import doctor, preview  # noqa: F401

    for model in (binding.Binding, settings.Settings):
        model.model_rebuild()
    codec.dumps(record.Record("any"))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(requests, 16, 3)[1]:
        if os.fork() == 0:
            _report(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def _report(link, stdout, stderr):
    """Run one command in a child, and send back how it ended."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with socket.socket(fileno=link) as client:
        request = json.loads(client.makefile().readline())
        if (pid := os.fork()) == 0:
            client.close()
            for number, source in enumerate((os.open(os.devnull, os.O_RDONLY), stdout, stderr)):
                os.dup2(source, number)
                os.close(source)
            os._exit(_command(*request))
        client.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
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
