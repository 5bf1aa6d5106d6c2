"""Reads Idunn's lease file, which names the one launch that may write a target's state."""

from reconciler.linux import files
from reconciler.model.facts import LeaseFile
from reconciler.wire import container, lease


def read(path: str) -> LeaseFile | None:
    """The lease at that path now. A missing, empty or garbled file has none."""
    return files.parse_if_readable(path, parse)


def parse(content: bytes) -> LeaseFile | None:
    """The lease in a file's content, or None if it was revoked. Raises ValueError if it is garbled."""
    granted = container.only(content, lease.Lease)
    if granted is None:
        return None
    return LeaseFile(granted.runtime_instance_id, granted.warming_presence_sha256, granted.lease_epoch)
