"""`reconcile backup` and `reconcile restore`: all of a home that cannot be made again, in one file.

`archive` is the file's format. `taking` writes one while the loop runs: `places` finds each app's data,
and `freezing` or `stopping` holds the app still. `restoring` lays one down in an empty home: `unpacking`
writes the files, and `filling` has them appear whole or not at all.
"""
