"""Plays the part of the loop's gateway workers, with their real step. A crash loses all but the stored ledgers."""

import collections
import math

from reconciler.model.facts import Errored, Succeeded
from reconciler.step.gateway import Gateways
from reconciler.step.gateway.permits import Permit
from tests.simulation import invariants

Running = collections.namedtuple("Running", "action ends")


class GatewayWorkers:
    def __init__(self, world):
        self._world = world
        self.gateways = Gateways(self, dict(world.stored_ledgers), world.stored.values())
        self._wakes = {}
        self._running = []
        self._watched = {}
        self._next_scan = math.inf

    @property
    def next_moment(self):
        return min([self._next_scan, *self._wakes.values(), *(running.ends for running in self._running)])

    def declare(self, name, decision):
        for memory in self.gateways.declare(name, decision.shares, end_backoffs=decision.ends_gateway_backoffs):
            self._wake(memory.key, self._world.gateway_lag)

    def pay(self, name, action):
        key = action.share.listener.key
        self.gateways.memories[key].pay(Permit(name, action))
        self._wake(key, self._world.gateway_lag)

    def scan(self, after):
        self._next_scan = min(self._next_scan, self._world.now + after)

    def hear_of_deaths(self):
        """Wake the worker of each nginx that has died, as its pidfd would."""
        directories = self._world.machine.gateways
        for key in [key for key in self._watched if key not in directories or not directories[key].running]:
            del self._watched[key]
            self._wake(key, 0)

    def step(self):
        now = self._world.now
        if self._next_scan <= now:
            self._next_scan = math.inf
            for key, memory in self.gateways.memories.items():
                if memory.scan() or (memory.ledger.meters and memory.ledger is not self._world.stored_ledgers.get(key)):
                    self._wake(key, 0)
        for running in [running for running in self._running if running.ends <= now]:
            self._running.remove(running)
            key = running.action.listener.key
            self.gateways.memories[key].finish(running.action, self.perform_now(running.action), now)
            self._wake(key, 0)
        for key in [key for key, wake in self._wakes.items() if wake <= now]:
            del self._wakes[key]
            self._pass(self.gateways.memories[key])

    # The gateways' host.

    def observe(self, listener, wanted):
        observed = self._world.machine.gateways.observe(listener, wanted)
        if observed.running and not listener.host_nginx:
            self._watched[listener.key] = True
        return observed

    def observe_share(self, target, share):
        return self._world.machine.gateways.observe_share(target, share)

    def perform_now(self, action):
        world = self._world

        def perform():
            world.machine.gateways.perform(action)
            return Succeeded()

        def begin():
            invariants.check_gateway_action(world, action)
            world.gateway_done.append((world.now, action))

        result = world.with_faults(action, begin, perform)
        if isinstance(result, Errored):
            world.note_route_failure(action)
        return result

    def _pass(self, memory):
        world = self._world
        world.steps += 1
        step = memory.step(world.now)
        if memory.ledger.meters and not world.disk_full:
            world.stored_ledgers[memory.key] = memory.ledger
        for action in step.begin:
            stall = world.stalling.get(type(action).__name__, 0)
            self._running.append(Running(action, world.now + stall))
        for name, events in step.answered.items():
            world.hear(name, events)
        for permit, result in step.receipts:
            world.finish(permit.target, permit.action, result)
        if step.wake is not None:
            self._wakes[memory.key] = step.wake

    def _wake(self, key, after):
        self._wakes[key] = min(self._wakes.get(key, math.inf), self._world.now + after)
