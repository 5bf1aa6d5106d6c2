"""An HTTP app that starts in a few milliseconds. Files named after its target make it misbehave."""

import os
import socket
import sys
import time

VERSION = os.environ["VERSION"]


def is_switched(name):
    return os.path.exists(f"{os.environ['SWITCHES']}/{os.environ['TARGET']}.{name}")


if os.environ["MODE"] == "write-and-exit":
    with open(f"{os.environ['STATE_DIRECTORY']}/written", "w") as file:
        file.write(VERSION)
if os.environ["MODE"].endswith("exit") or is_switched("exit"):
    sys.exit("it cannot start")
while is_switched("wait"):
    time.sleep(0.05)

server = socket.create_server((os.environ["HOST"], int(os.environ["PORT"])))
while True:
    client, _ = server.accept()
    with client:
        if client.recv(65536):
            status = "503 Sick" if is_switched("sick") else "200 OK"
            head = f"HTTP/1.1 {status}\r\nContent-Length: {len(VERSION)}\r\nConnection: close\r\n\r\n"
            client.sendall((head + VERSION).encode())
