"""Route actions on a real gateway, while a stand-in for ufw is stalled. The real one is in tests/privileged."""

import asyncio
import functools
import os

import pytest

from reconciler.actuate.keys import Keys
from reconciler.actuate.routes import Routes
from reconciler.actuate.routes.embedded import EmbeddedNginx
from reconciler.actuate.routes.host_nginx import HostNginxUnits
from reconciler.actuate.users import Users
from reconciler.errors import Refusal
from reconciler.home import Home
from reconciler.linux import async_commands
from reconciler.linux.exits import Exits
from reconciler.model import actions
from reconciler.model.target import Address, Listener
from reconciler.nginx import fragments
from reconciler.observed.gateways import Gateway
from tests.support.host import eventually

# It changes the rule first and stalls afterwards, as one does that is slow to exit.
UFW = """#!/bin/sh
cd "$(dirname "$0")"
[ ! -e broken ] || exit 1
if [ "$1" = delete ]; then rm -f rule; else touch rule; fi
echo "$1" >>calls
while [ -e stall ]; do sleep 0.01; done
"""
BACKEND = "127.0.0.1:9"


class Scene:
    """One listener, on which each target has the host name `NAME.test`."""

    def __init__(self, host):
        self.host, self.home = host, Home(str(host.home))
        self.stall, self.broken, self.rule = (host.directory / name for name in ("stall", "broken", "rule"))
        Keys(self.home)
        embedded = EmbeddedNginx(self.home, Users(self.home, None), Exits(), None, range(0))
        self.routes = Routes(self.home, embedded, HostNginxUnits(self.home))
        self.gateway = Gateway.of(self.home, self.listener("any", True))

    def listener(self, name, firewall):
        return Listener("http", Address("127.0.0.1", self.host.port()), name, (f"{name}.test",), firewall=firewall)

    def ask(self, kind, name, backend=BACKEND, *, firewall=True):
        listener = self.listener(name, firewall)
        if kind is actions.Withdraw:
            return asyncio.create_task(self.routes.withdraw(name, kind(listener, reason="")))
        fragment = fragments.render(listener, None, None, self.home.path)
        wanted = actions.Membership(listener, fragment, {listener.names[0]: backend}, {}, True, 1)
        return asyncio.create_task(self.routes.install(name, kind(wanted, reason="")))

    async def serve(self, name, **keys):
        await self.ask(actions.Select, name, **keys)
        await self.ask(actions.StartGateway, name, **keys)

    async def called(self, *calls):
        await asyncio.to_thread(eventually, lambda: self.calls() == list(calls))

    def calls(self):
        return (self.host.directory / "calls").read_text().split()

    def answer(self, name):
        """502 with a selector, as nothing listens behind it; 503 without one; 404 for an unclaimed name."""
        return self.host.get(host=f"{name}.test")[0]


@pytest.fixture
def tell(host, monkeypatch):
    (host.directory / "ufw").write_text(UFW)
    (host.directory / "ufw").chmod(0o755)
    monkeypatch.setenv("PATH", f"{host.directory}:{os.environ['PATH']}")

    async def run(story):
        listener = Scene(host)
        async with asyncio.timeout(20):
            await story(listener)
            await listener.ask(actions.Withdraw, "last")
        assert not listener.rule.exists() and not os.path.exists(listener.gateway.path)

    return lambda story: asyncio.run(run(story))


def test_selectors_change_and_neighbours_deploy_while_a_rule_is_being_added(tell):
    async def story(listener):
        listener.stall.touch()
        first = listener.ask(actions.Select, "last")
        await listener.called("allow")
        await listener.serve("other", firewall=False)
        assert (listener.answer("last"), listener.answer("other")) == (502, 502)
        second = listener.ask(actions.Select, "last", None)
        await listener.ask(actions.Withdraw, "other", firewall=False)
        assert (listener.answer("last"), listener.answer("other"), first.done()) == (503, 404, False)
        listener.stall.unlink()
        await asyncio.gather(first, second)
        assert (listener.answer("last"), listener.calls()) == (503, ["allow"])

    tell(story)


def test_a_withdrawal_that_follows_a_stalled_rule_removes_it_before_the_gateway(tell):
    async def story(listener):
        await listener.serve("last", firewall=False)
        listener.stall.touch()
        select = listener.ask(actions.Select, "last")
        await listener.called("allow")
        withdraw = listener.ask(actions.Withdraw, "last")
        await asyncio.sleep(0)
        assert listener.answer("last") == 404
        listener.stall.unlink()
        await asyncio.gather(select, withdraw)
        assert (listener.calls(), listener.host.nginx("master")) == (["allow", "delete"], set())

    tell(story)


@pytest.mark.parametrize("firewall", [True, False])
def test_a_route_that_arrives_during_a_stalled_withdrawal_keeps_the_gateway(tell, firewall):
    async def story(listener):
        await listener.serve("first")
        master = listener.gateway.live_master()
        listener.stall.touch()
        withdraw = listener.ask(actions.Withdraw, "first")
        await listener.called("allow", "delete")
        select = listener.ask(actions.Select, "last", firewall=firewall)
        await (asyncio.sleep(0) if firewall else select)
        assert (listener.answer("first"), listener.answer("last")) == (404, 502)
        listener.stall.unlink()
        await asyncio.gather(withdraw, select)
        assert (listener.answer("last"), listener.gateway.live_master()) == (502, master)
        assert listener.rule.exists() == firewall

    tell(story)


def test_a_rule_that_was_added_by_a_ufw_that_never_finished_goes_with_the_route(tell, monkeypatch):
    async def story(listener):
        listener.stall.touch()
        with monkeypatch.context() as patch, pytest.raises(Refusal, match="ufw did not finish"):
            patch.setattr(async_commands, "run", functools.partial(async_commands.run, seconds=1))
            await listener.ask(actions.Select, "last")
        listener.stall.unlink()
        assert listener.rule.exists()

    tell(story)


def test_a_route_whose_rule_was_refused_is_withdrawn_without_ufw(tell):
    async def story(listener):
        listener.broken.touch()
        with pytest.raises(Refusal, match="ufw failed"):
            await listener.ask(actions.Select, "last")

    tell(story)
