"""Reads releases and their sources: what they hold, and whether that has changed."""
