"""Performs actions. Nothing here decides whether one is needed."""
