import pytest

from reconciler.model.codes import WaitCode
from tests.diff.stories import QUICK, STATEFUL, about, afresh, answer, says, serving, waits


def test_a_braked_deploy_waits_before_sealing_with_its_deadline_suspended():
    world = serving(supervision={"challenge_seconds": 600})
    assert says(answer(world, "brake", reason="freeze").message, "deployment brake is engaged")
    world.seal_seconds = 10
    world.bind("web", 2).run(2000).crash()
    assert waits(world.run(1), WaitCode.BRAKE, "deployment brake", "freeze", blocked=True)
    assert (world.effects(), world.times("preflight")) == ([], [])
    assert says(answer(world, "brake", 0).message, "deployment brake is released")
    assert world.record().accounting.waiting.until == about(world.now + 1800)
    assert world.run(11).version() == 2


@pytest.mark.parametrize("keys", [{}, {"run": STATEFUL}, {"run": STATEFUL, "plain": True}], ids=str)
def test_a_brake_engaged_later_holds_the_deploy_before_fencing(keys):
    world = serving(**keys)
    incumbent = world.app()
    world.bind("web", 2, deadlines=QUICK, **keys).reach("Sealing")
    answer(world, "brake", 100, reason="freeze")
    assert waits(world, WaitCode.BRAKE, "freeze", blocked=True)
    assert (world.app(), world.times("select")) == (incumbent, [])
    answer(world, "brake")
    assert world.version() == 2


@pytest.mark.parametrize(("warming", "left"), [(60, 40), (23, 5)])
def test_a_released_deploy_has_the_time_it_had_left_and_must_prove_itself_again(warming, left):
    world = serving().bind("web", 2, "slow", deadlines={"warming_seconds": warming}).run(1)
    answer(world, "brake", 100, reason="freeze")
    world.candidate().sick = True
    answer(world, "brake", 0)
    assert world.record().accounting.waiting.until == pytest.approx(world.now + left, abs=2.1)
    assert (world.run(4).phase(), world.version()) == ("Warming", 1)


def test_a_deploy_past_the_fence_is_not_halted():
    world = serving(run=STATEFUL).bind("web", 2, run=STATEFUL).reach("Fencing")
    answer(world, "brake", reason="freeze")
    assert world.version() == 2


def test_the_deployment_brake_halts_neither_restarts_nor_other_targets():
    world = serving()
    answer(world, "brake", reason="freeze")
    world.kill()
    assert (world.bind("other").run(1).version(), world.version("other")) == (1, 1)
    assert answer(world, "restart").ok


def test_the_lifecycle_brake_begins_and_counts_no_restart_and_blocks_no_deploy():
    world = serving()
    answer(world, "brake", brake="lifecycle", reason="debugging")
    world.kill()
    assert waits(world.run(1000), WaitCode.BRAKE, "lifecycle brake", "debugging", blocked=True)
    assert (world.times("start"), world.record().rollouts.recovery, world.record().accounting.ledger.meters) == (
        [],
        None,
        {},
    )
    assert world.bind("web", 2).run(1).version() == 2


def test_the_lifecycle_brake_halts_a_requested_restart():
    world = serving()
    incumbent = world.app()
    answer(world, "brake", brake="lifecycle", reason="debugging")
    request = world.ask("restart")
    assert world.run(10).app() is incumbent
    answer(world, "brake", brake="lifecycle")
    assert world.replies[request].ok


def test_releasing_one_brake_leaves_the_other():
    world = serving()
    answer(world, "brake", brake="lifecycle", reason="one")
    answer(world, "brake", reason="two")
    world.kill()
    answer(world, "brake", brake="lifecycle")
    assert (world.version(), world.record().intent.brakes) == (1, {"deployment": "two"})


def test_a_brake_file_that_is_unreadable_halts_and_no_request_releases_it():
    world = serving()
    world.brakes["web"]["deployment"] = "its file is unreadable"
    answer(afresh(world).bind("web", 2), "brake")
    assert waits(world, WaitCode.BRAKE, "unreadable", blocked=True) and world.effects() == []
