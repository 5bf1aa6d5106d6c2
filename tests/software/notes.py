"""An app that keeps what is posted to it in SQLite, and answers a GET with the number of rows and their soundness."""

import os
import sqlite3
from http.server import BaseHTTPRequestHandler, HTTPServer

database = sqlite3.connect(os.path.join(os.environ["STATE_DIRECTORY"], "notes.sqlite"), isolation_level=None)
database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS notes (text)")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        database.execute("INSERT INTO notes VALUES (?)", (self.rfile.read(int(self.headers["Content-Length"])),))
        self.reply("kept")

    def do_GET(self):
        (rows,) = database.execute("SELECT count(*) FROM notes").fetchone()
        self.reply(f"{rows} {database.execute('PRAGMA integrity_check').fetchone()[0]}")

    def reply(self, text):
        self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{text}".encode())


HTTPServer((os.environ["HOST"], int(os.environ["PORT"])), Handler).serve_forever()
