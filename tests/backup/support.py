import shutil
import subprocess

from tests.support.host import plain

STATEFUL = {"stateful": True}
SHELL = STATEFUL | plain()
"""A stateful app that runs a test's shell scripts as its own user."""


def lose_everything(host):
    host.kill_everything()
    subprocess.run(["chmod", "-R", "u+w", host.home], check=True)
    for directory in (host.home, host.bindings):
        shutil.rmtree(directory)


def move_to(host, name):
    host.home = host.directory / name
    host.environment["RECONCILE_HOME"] = str(host.home)
