"""What the publisher and the responder both need, and `wire.rudp` cannot have: a socket, and randomness."""

import secrets
import socket

from reconciler.wire import rudp


def open_socket(host: str) -> socket.socket:
    """Return a UDP socket of the family that this host's address belongs to."""
    return socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)


def new_link(connection: int) -> rudp.Link:
    """Return a link whose numbers begin at random, so that no packet of an earlier one passes for its own."""
    return rudp.Link(connection, first_sequence=secrets.randbits(30) + 1)
