"""`reconcile backup` and `reconcile restore`: all of a home that cannot be made again, in one file.

`archive` is the file's format. `taking` writes one while the loop runs, with `freezing` to hold an
app still, and `restoring` lays one down in an empty home.
"""
