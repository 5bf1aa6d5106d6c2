"""The reconciler beside its peers, on loopback, with the same app."""
