"""The handle of a launch that is a process on this host. Nothing outside `drivers` may read one."""

from reconciler.linux.processes import ProcessId
from reconciler.model.record import Handle


def handle_of(process: ProcessId) -> Handle:
    """Name a process by a handle. Records and receipts store this text, so a change to it needs a migration."""
    return Handle(f"{process.boot} {process.pid} {process.start_ticks}", f"pid {process.pid}")


def process_of(handle: Handle) -> ProcessId:
    boot, pid, start_ticks = handle.token.split()
    return ProcessId(boot, int(pid), int(start_ticks))
