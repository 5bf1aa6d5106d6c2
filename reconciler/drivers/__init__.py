"""The workload drivers: whatever runs a launch."""
