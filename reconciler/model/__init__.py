"""The vocabulary that every layer shares: immutable values, with no I/O."""
