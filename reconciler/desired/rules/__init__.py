"""The rules that span several keys: of a binding, of a recipe, and of the two together.

Each is a generator of findings, so that every mistake is reported at once. A key that a binding
leaves out takes its default; only what is written can contradict.
"""
