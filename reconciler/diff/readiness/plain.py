"""An unmodified app. Its proof is an answer on its health path, or an accepted connection, on a port that it owns."""

from reconciler.diff.readiness.base import Strategy


class Plain(Strategy):
    """It takes every default: it is challenged, names no capability itself, and knows nothing of a lease."""
