"""Idunn's records, signatures and files as pure functions: no I/O, no clock, no randomness."""
