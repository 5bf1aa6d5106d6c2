"""Short runs of the host's own programs."""

import asyncio
import contextlib
import os
import shutil

from reconciler.errors import Refusal
from reconciler.observed import output

SYSTEM_PATH = "/usr/local/sbin:/usr/sbin:/sbin"


def find(name: str) -> str:
    program = shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:{SYSTEM_PATH}")
    if program is None:
        raise Refusal(f"{name} is not installed")
    return program


async def run(*argv: str, seconds: float = 30) -> str:
    """Gives what it printed. A failure is a `Refusal` with the end of what it said."""
    process = await asyncio.create_subprocess_exec(
        find(argv[0]),
        *argv[1:],
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        env={**os.environ, "LC_ALL": "C"},
    )
    try:
        printed, said = await asyncio.wait_for(process.communicate(), seconds)
    except TimeoutError:
        raise Refusal(f"{argv[0]} did not finish within {seconds:g} s") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        lines = output.clean((said or printed).decode(errors="replace"), ()).strip().splitlines()
        raise Refusal(f"{os.path.basename(argv[0])} failed: {' '.join(lines[-3:])[-600:] or process.returncode}")
    return printed.decode(errors="replace")
