"""Who may enter a release. Its files are readable by all, so the directories above them are what protects them.

In the default place that is the target's directory. Under a `release_root` it is the top of the
release, which belongs to the target's own group. A systemd unit may run without that group, so an
ACL also admits the user or group that it does have.
"""

import errno
import os
import struct

from reconciler.linux import access
from reconciler.linux.access import User
from reconciler.model.target import Workload

ACL = "system.posix_acl_access"
ACL_HEADER = struct.pack("<I", 2)
ACL_ENTRY = struct.Struct("<HHI")
OWNER, NAMED_USER, GROUP, NAMED_GROUP, MASK, OTHERS = 1, 2, 4, 8, 16, 32
NO_ID = 0xFFFFFFFF
ENTER = 0o5


def open_to_app(path: str, workload: Workload, own: User | None) -> None:
    """Let the app into the release, and no stranger. `own` is the target's own user, if there is one.

    Whoever was let in before stays in, since an earlier launch may still be running from it.
    """
    if not workload.release_root:
        os.chmod(path, 0o555)
    elif own is None:
        os.chmod(path, 0o500)
    else:
        os.chown(path, -1, own.gid)
        if workload.driver == "systemd-transient" and workload.sandbox.group:
            gid = access.group_id(workload.sandbox.group)
            _admit(path, NAMED_GROUP, gid, gid)
        elif workload.driver == "systemd-transient" and workload.user:
            account = access.account(workload.user)
            _admit(path, NAMED_USER, account.pw_uid, account.pw_gid)
        os.chmod(path, 0o550)


def _admit(path: str, tag: int, number: int, gid: int) -> None:
    """Add a user or a group to the ACL. Where there are no ACLs, the directory goes to the group `gid`."""
    entries = {(each, NO_ID): ENTER for each in (OWNER, GROUP, MASK)} | {(OTHERS, NO_ID): 0, (tag, number): ENTER}
    try:
        if ACL in os.listxattr(path):
            for old_tag, rights, old_number in ACL_ENTRY.iter_unpack(os.getxattr(path, ACL)[len(ACL_HEADER) :]):
                entries.setdefault((old_tag, old_number), rights)
        packed = [ACL_ENTRY.pack(key[0], rights, key[1]) for key, rights in sorted(entries.items())]
        os.setxattr(path, ACL, ACL_HEADER + b"".join(packed))
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        os.chown(path, -1, gid)
