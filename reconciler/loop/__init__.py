"""Runs `diff` and performs what it returns. No lifecycle rule lives here.

The loop is level-triggered: an event only wakes a target's worker, and the present state decides.
Passes are serial within a target and concurrent across targets.
"""
