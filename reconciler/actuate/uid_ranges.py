"""The numbers from which a home gives out uids. Each is also used as a gid."""

import functools
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

USUAL_IDS = range(70_000, 100_000)
"""Above those that systemd gives out, and below those that are delegated to user namespaces."""
CONTAINER_IDS = range(30_000, 60_000)
"""For a container that maps only the first 65,536."""


def candidates(seed: str) -> Iterator[int]:
    """Yield every usable number, the preferred first.

    Starting from a hash of `seed` keeps the first tries of many roles apart, and homes that share no register.
    """
    start = zlib.crc32(os.fsencode(seed))
    for ids in (USUAL_IDS, CONTAINER_IDS):
        for step in range(len(ids)):
            number = ids[(start + step) % len(ids)]
            if is_mapped(number):
                yield number


def is_mapped(number: int) -> bool:
    """Whether the number exists in this user namespace, both as a uid and as a gid."""
    is_uid = any(number in ids for ids in _mapped_ranges("uid"))
    return is_uid and any(number in ids for ids in _mapped_ranges("gid"))


@functools.cache
def _mapped_ranges(kind: str) -> list[range]:
    try:
        rows = [line.split() for line in Path(f"/proc/self/{kind}_map").read_text().splitlines()]
    except FileNotFoundError:  # The kernel has no user namespaces.
        return [range(2**32 - 1)]
    return [range(int(first), int(first) + int(count)) for first, _, count in rows]
