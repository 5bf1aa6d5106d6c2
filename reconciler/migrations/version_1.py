"""From nothing to version 1: the store's first tables."""

from reconciler.migrations.step import Step

STEP = Step(
    new_tables=(
        "settings (key TEXT PRIMARY KEY, value NOT NULL)",
        "records (name TEXT PRIMARY KEY, version INTEGER NOT NULL, at REAL NOT NULL, body BLOB NOT NULL)",
        "damaged (name TEXT NOT NULL, version INTEGER, at REAL, body BLOB)",
        """events (
        id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, target TEXT NOT NULL,
        kind TEXT NOT NULL, message TEXT NOT NULL)""",
        """requests (
        id INTEGER PRIMARY KEY AUTOINCREMENT, target TEXT NOT NULL, body BLOB NOT NULL, boot TEXT NOT NULL,
        filed REAL NOT NULL, ok INTEGER, message TEXT)""",
    ),
    statements=("CREATE INDEX events_of_target ON events (target, id)",),
)
