"""Gathers facts about the host. Nothing here changes anything."""
