"""Reads the host's machine id, to which an identity file is bound."""

from collections.abc import Iterator

from reconciler.wire import contract


def ids() -> Iterator[str]:
    """Yield the id in each of the usual files that can be read. A container often has none, or an empty one."""
    for path in contract.MACHINE_ID_FILES:
        try:
            with open(path, "rb") as file:
                content = file.read()
        except OSError:
            continue
        yield content.decode().strip()
