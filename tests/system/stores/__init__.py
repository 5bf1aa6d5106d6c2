"""Homes as earlier versions really wrote them, with a target in every state.

`states` says how each state is reached and where it should end. `older` runs an earlier commit's own loop, with
real apps and nginx. `python -m tests.system.stores COMMIT` saves the result in a directory of that name.
Never edit a saved one: add one for each version that is released.
"""
