"""What a home remembers: the SQLite store, each record's own file, and the migrations of both."""
