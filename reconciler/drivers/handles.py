"""The handle of a launch that is a process on this host."""

from reconciler.linux.processes import ProcessId
from reconciler.model.record import Handle


def handle_of(process: ProcessId) -> Handle:
    return Handle(f"{process.boot} {process.pid} {process.start_ticks}", f"pid {process.pid}")


def process_of(handle: Handle) -> ProcessId:
    boot, pid, start_ticks = handle.token.split()
    return ProcessId(boot, int(pid), int(start_ticks))
