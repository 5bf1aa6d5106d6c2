"""`PYTHON`: an interpreter that any user can run, with this project and its development packages.

Under root each app has a uid of its own, and the environment that runs the tests may lie where only
root can go. Then a second environment is made from the system's interpreter, for the length of the run.
"""

import atexit
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

SYSTEM_PYTHON = "/usr/bin/python3"
"""Any user can run it, but it has only the standard library."""
CHECKOUT = Path(__file__).resolve().parents[2]
NOBODY = 65534
_INHERITED = "TESTS_APP_PYTHON"
"""Hands the choice to pytest's workers."""


def _works_for_others(python):
    command = [python, "-c", "import reconciler.runtime, pytest"]
    try:
        done = subprocess.run(command, user=NOBODY, group=NOBODY, extra_groups=[], cwd="/", capture_output=True)
    except PermissionError:
        return False
    return done.returncode == 0


def _make_environment(directory):
    subprocess.run([SYSTEM_PYTHON, "-m", "venv", "--without-pip", directory], check=True)
    python, packages = directory / "bin/python", Path(sysconfig.get_path("purelib"))
    own_packages = directory / packages.relative_to(sys.prefix)
    if not own_packages.is_dir():
        raise RuntimeError(
            f"other users cannot run {sys.executable}, and {SYSTEM_PYTHON} is of another version; "
            f"delete .venv and run `PYTHON={SYSTEM_PYTHON} scripts/setup dev`"
        )
    _copy_scripts(python)
    (own_packages / "project.pth").write_text(f"{CHECKOUT}\n{packages}\n")
    _open_to_all(directory)
    if not _works_for_others(python):  # The checkout is closed as well.
        (own_packages / "project.pth").unlink()
        unwanted = shutil.ignore_patterns("*.pth", "mypy", "mypyc")
        shutil.copytree(packages, own_packages, ignore=unwanted, dirs_exist_ok=True)
        shutil.copytree(CHECKOUT / "reconciler", own_packages / "reconciler")
        subprocess.run([python, "-m", "compileall", "-q", own_packages / "reconciler"], check=True)
        _open_to_all(directory)
    return str(python)


def _copy_scripts(python):
    """Commands such as `gunicorn`, which name their interpreter in their first line."""
    for script in Path(sysconfig.get_path("scripts")).iterdir():
        if script.is_file() and not script.is_symlink() and script.stat().st_size < 10_000:
            first, _, rest = script.read_bytes().partition(b"\n")
            if first.startswith(b"#!") and b"python" in first:
                copy = python.with_name(script.name)
                copy.write_bytes(b"#!%s\n%s" % (bytes(python), rest))
                copy.chmod(0o755)


def _open_to_all(directory):
    subprocess.run(["chmod", "-R", "a+rX", directory], check=True)


def _choose():
    if os.geteuid() or _works_for_others(sys.executable):
        return sys.executable
    directory = tempfile.mkdtemp(prefix="reconcile-python-")
    atexit.register(shutil.rmtree, directory)
    return _make_environment(Path(directory))


if _INHERITED not in os.environ:
    os.environ[_INHERITED] = _choose()
PYTHON = os.environ[_INHERITED]
