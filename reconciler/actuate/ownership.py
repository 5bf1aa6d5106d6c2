"""Giving a home's files to other uids."""

import contextlib
import os
import stat
from collections import Counter
from collections.abc import Mapping


def hand_over(top: str, uids: Mapping[int, int], gids: Mapping[int, int]) -> None:
    """Change each owner and group that is a key to its value, in a directory and all below it.

    Nothing outside changes: symlinks are not followed, and a file with a hard link elsewhere is left alone.
    """
    links_seen: Counter[tuple[int, int]] = Counter()
    for _, directories, names, parent in os.fwalk(top):
        for name in (".", *directories, *names):
            with contextlib.suppress(FileNotFoundError):
                found = os.lstat(name, dir_fd=parent)
                owner = uids.get(found.st_uid, -1), gids.get(found.st_gid, -1)
                if owner == (-1, -1):
                    continue
                if found.st_nlink > 1 and not stat.S_ISDIR(found.st_mode):
                    links_seen[found.st_dev, found.st_ino] += 1
                    if links_seen[found.st_dev, found.st_ino] < found.st_nlink:
                        continue
                os.chown(name, *owner, dir_fd=parent, follow_symlinks=False)
