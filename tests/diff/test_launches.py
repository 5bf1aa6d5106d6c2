"""The state machine of a launch, and what follows when its driver cannot tell whether it runs."""

import itertools

import pytest

from reconciler.model import actions
from reconciler.model.codes import FailureCode, WaitCode
from reconciler.model.events import EventKind
from reconciler.model.record import Candidate, Draining, Gone, Held, Launch, Launches, Serving, Stopping
from reconciler.model.record.launches import IllegalTransition
from reconciler.model.target import Workload
from tests.diff.stories import QUICK, STATEFUL, about, answer, failed, serving, waits

LAUNCH = Launch("id", 7, "directory", writer=False, workload=Workload())
STATES = [
    Candidate(launch=LAUNCH, rollout_id="id"),
    Serving(launch=LAUNCH, since=0),
    Held(launch=LAUNCH),
    Draining(launch=LAUNCH, until=0),
    Stopping(launch=LAUNCH, kill_at=0),
    Gone(launch=LAUNCH),
]


def test_a_launch_makes_only_the_listed_moves():
    allowed = set()
    for old, new in itertools.permutations(STATES, 2):
        try:
            assert Launches(states=(old,)).moving(new).states == (new,)
            allowed.add(f"{old.type} {new.type}")
        except IllegalTransition as error:
            assert str(error) == f"launch 7 cannot go from {old.type} to {new.type}"
    assert allowed == {
        "candidate serving",
        "candidate held",
        "candidate draining",
        "serving draining",
        "held draining",
        "draining stopping",
        "stopping gone",
    }


def test_every_action_with_an_effect_has_its_event():
    classes = [value for value in vars(actions).values() if isinstance(value, type) and hasattr(value, "kind")]
    assert {action.kind for action in classes if not issubclass(action, actions.Probe)} < set(EventKind)


@pytest.mark.parametrize("run", [{}, STATEFUL], ids=["stateless", "writer"])
def test_a_launch_that_cannot_be_observed_is_replaced_only_once_it_is_known_to_be_dead(run):
    world = serving(run=run)
    world.machine.unobservable.add("web")
    world.kill()
    assert waits(world.run(600), WaitCode.DRIVER, "its driver does not answer", blocked=True)
    assert world.effects() == []
    world.machine.unobservable.clear()
    world.disturb()
    assert world.run(6).version() == 1


def test_a_launch_that_cannot_be_observed_gets_all_its_time_to_stop():
    world = serving()
    world.machine.unobservable.add("web")
    assert answer(world, "down").ok
    assert ([stop.grace for stop in world.performed("stop")], len(world.performed("drain"))) == ([about(90)], 1)


def test_a_worker_is_not_admitted_unless_it_is_seen_to_be_up():
    world = serving(route="none")
    world.machine.unobservable.add("web")
    assert failed(world.bind("web", 2, route="none", deadlines=QUICK).run(3), FailureCode.DEADLINE, "Warming")
    assert world.version() == 1
