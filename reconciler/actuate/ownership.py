"""Gives a home's files to other uids."""

import contextlib
import os
import stat
from collections import Counter
from collections.abc import Mapping

UNCHANGED = -1


def hand_over(top: str, uids: Mapping[int, int], gids: Mapping[int, int]) -> None:
    """Change each owner and group that is a key to its value, in a directory and all below it.

    Nothing outside changes: symlinks are not followed, and a file with a hard link elsewhere is left alone.
    """
    links_seen: Counter[tuple[int, int]] = Counter()
    for _, directories, names, parent in os.fwalk(top):
        for name in (".", *directories, *names):
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(name, dir_fd=parent)
                uid, gid = uids.get(status.st_uid, UNCHANGED), gids.get(status.st_gid, UNCHANGED)
                if uid == gid == UNCHANGED:
                    continue
                if status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode):
                    links_seen[status.st_dev, status.st_ino] += 1
                    if links_seen[status.st_dev, status.st_ino] < status.st_nlink:
                        continue  # It changes with its last link, if they all lie here.
                os.chown(name, uid, gid, dir_fd=parent, follow_symlinks=False)
