"""One ufw rule for each listener. A mark remembers it, so that ufw runs only when a listener comes or goes."""

import asyncio
import glob
import os

from reconciler.actuate import commands, disk
from reconciler.model.target import Front
from reconciler.observed.gateways import Gateway

# Routes in the host's nginx may share a listener, and so a rule, while each has a directory and a lock of its own.
_turn = asyncio.Lock()


async def allow(gateway: Gateway, front: Front) -> None:
    if front.firewall and not os.path.exists(gateway.firewall_mark):
        async with _turn:
            if not _marks(gateway, front):
                await commands.run("ufw", *_rule(front), "comment", f"Idunn route {front.route_id}")
            disk.write(gateway.firewall_mark, b"")


async def remove(gateway: Gateway, front: Front) -> None:
    """ufw takes the removal of a rule that is already gone for a success."""
    if os.path.exists(gateway.firewall_mark):
        async with _turn:
            if len(_marks(gateway, front)) == 1:
                await commands.run("ufw", "delete", *_rule(front))
            disk.remove(gateway.firewall_mark)


def _marks(gateway: Gateway, front: Front) -> list[str]:
    """Of every route on this listener."""
    return glob.glob(Gateway(f"*{front.socket}").firewall_mark, root_dir=os.path.dirname(gateway.path))


def _rule(front: Front) -> tuple[str, ...]:
    # To ufw, 0.0.0.0 is one address that no packet has.
    host = {"0.0.0.0": "0.0.0.0/0", "::": "::/0"}.get(front.address.host, front.address.host)
    return "allow", "in", "to", host, "port", str(front.address.port), "proto", front.protocol
