"""What a home remembers: the SQLite store, and each record's own file.

context       the home and bindings that a command works on; it opens the store
upgrading     when a command may migrate the store
schema        making, migrating or refusing a store, by its version. The steps are in `reconciler.migrations`
connection    SQLite itself: opening, transactions and errors
database      the `Store`, with its records and settings; `events` and `requests` have its other tables
record_files  the second copy of each record
loading       the records as a loop begins with them, once they are checked against the disk
origin        where the home was; by that, `copies` tells a copy from its original
"""
