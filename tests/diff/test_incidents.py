from reconciler.model.codes import WaitCode
from tests.diff.stories import RARELY, about, answer, gaps, gateway, says, serving, waits
from tests.simulation.machine import Broken
from tests.simulation.world import World


def test_a_crash_loop_opens_one_incident_at_six_restarts_and_closes_below_six_an_hour():
    world = World().bind("web", 1, "flaky", supervision=RARELY)
    world.run_until(lambda: world.record().accounting.incidents)
    assert len(world.times("start")) == 1 + 6
    world.run(1000).crash()
    world.machine.cured.add("web")
    world.run_until(lambda: world.told("incident-closed"))
    assert world.now == about(world.times("start")[-6] + 3600)
    assert says(*world.told("incident-opened"), "crash-loop", "6 or more restarts", "reconcile events web")
    assert world.told("incident-closed") == ["crash-loop"]


def test_a_crash_loop_s_incident_closes_when_the_target_is_taken_down():
    world = World().bind("web", 1, "flaky").run(200)
    answer(world, "down")
    assert world.told("incident-closed") == ["crash-loop"]


def test_a_gateway_that_keeps_dying_opens_an_incident():
    world = serving()
    for _ in range(6):
        assert world.record().accounting.incidents == {}
        gateway(world).running = False
        world.wake("web")
        world.run(100)
    assert says(*world.told("incident-opened"), "gateway-loop", "gateway restarts")


def test_a_step_that_keeps_failing_backs_off_is_logged_once_and_opens_one_incident():
    world = serving()
    world.failing = {"stop"}
    world.bind("web", 2).run(60)
    assert world.record().accounting.incidents == {}
    assert waits(world, WaitCode.ACTION_BACKOFF, "next try of `stop` (it broke)", blocked=True)
    world.run(140).crash()
    assert gaps(world.run(60).times("stop"))[-3:] == about([60, 60, 60])
    assert world.told("incident-opened") == ["step-failing: it broke"]
    assert says(world.told("failed")[0], "`stop` failed: it broke") and len(world.told("failed")) <= 2
    due, world.failing = world.record().accounting.waiting.until, set()
    assert world.run_until(lambda: world.told("incident-closed")).now == about(due)


def test_a_step_that_fails_in_new_words_each_time_still_backs_off():
    world = serving()

    def complain(*_):
        raise Broken(f"it is {world.now}")

    world.machine.gateways.perform = complain
    gateway(world).selectors.clear()
    world.scan_gateways()
    assert gaps(world.run(64).times("select")) == about([0.5, 1, 2, 4, 8, 16, 32])
    assert len(world.told("failed")) == 1 and "step-failing" in world.record().accounting.incidents


def test_a_step_that_succeeds_without_effect_backs_off_too():
    world = serving()
    world.machine.gateways.perform = lambda *_: None
    gateway(world).selectors.clear()
    world.scan_gateways()
    assert gaps(world.run(4).times("select")) == about([0.5, 1, 2])
    assert says(*world.told("failed"), "`select` failed: it had no effect")


def test_a_step_s_failures_are_forgotten_once_it_has_worked():
    world = serving()
    for _ in range(2):
        world.failing = {"select"}
        gateway(world).selectors.clear()
        world.scan_gateways()
        assert gaps(world.run(2).times("select", since=world.now - 2)) == about([0.5, 1])
        world.failing = set()
        world.run(5)
