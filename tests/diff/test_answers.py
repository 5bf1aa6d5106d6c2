"""Every command that waits is answered, with the code of what became of it."""

import pytest

from reconciler.model.codes import FailureCode
from reconciler.model.facts import Desired, Writer
from tests.diff.stories import QUICK, STATEFUL, about, answer, failed, held, refuses, restarting, says, serving
from tests.simulation.world import World


def awaiting_a_start(**keys):
    """`restart` was asked for during an outage, and the new launch is slow."""
    world = restarting("slow", **keys)
    request = world.ask("restart")
    world.run(0).reach("Warming").candidate().behaviour = "slow"
    return world, request


def test_a_restart_that_waits_is_refused_when_the_binding_is_deleted():
    world, request = awaiting_a_start()
    world.want("web", Desired("absent"))
    reply = world.run(6).replies[request]
    assert (reply.code, reply.message) == (FailureCode.WITHDRAWN, "web: the binding was deleted")


def test_a_restart_that_waits_is_refused_when_the_target_is_taken_down():
    world, request = awaiting_a_start()
    answer(world, "down")
    assert (world.replies[request].code, world.replies[request].message) == (
        FailureCode.WITHDRAWN,
        "web was taken down",
    )


def test_a_restart_that_waits_is_refused_when_the_state_comes_into_doubt():
    world, request = awaiting_a_start(run=STATEFUL)
    world.machine.writers["web"] = Writer(target="web", launch="another", release="another")
    world.wake("web")
    assert world.run(1).replies[request].code is FailureCode.STATE_IN_DOUBT
    assert world.record().safety.hold.code is FailureCode.STATE_IN_DOUBT


def test_a_restart_that_waits_is_refused_when_the_deploy_that_overtook_it_needs_an_operator():
    world, request = awaiting_a_start(run=STATEFUL)
    reply = world.bind("web", 2, "limps", run=STATEFUL, deadlines=QUICK).run(5).replies[request]
    assert reply.code is FailureCode.OPERATOR_REQUIRED and says(reply.message, "reconcile resolve web --restore")


def test_a_down_that_an_up_overtakes_is_refused():
    world = serving()
    down = world.ask("down")
    assert answer(world, "up").ok and world.replies[down].code is FailureCode.SUPERSEDED


def test_a_resume_that_waits_is_answered_once_the_target_serves():
    world = serving()
    answer(world, "halt")
    reply = answer(world, "resume", wait=True)
    assert reply.ok and says(reply.message, "web is serving") and world.version() == 1


@pytest.mark.parametrize("scene", ["serving", "held", "down", "never deployed"])
def test_a_resume_that_waits_is_answered_at_once_where_it_starts_nothing(scene):
    world = {"held": held, "never deployed": lambda: World().bind("web", 1, "exits").run(1)}.get(scene, serving)()
    if scene == "down":
        answer(world, "down")
    assert answer(world, "resume", 0, wait=True).message == "web: it is left as it is"


@pytest.mark.parametrize(
    ("verb", "code"),
    [
        ("rollback", FailureCode.NO_RELEASE),
        ("expire", FailureCode.NOTHING_IN_PROGRESS),
        ("restore", FailureCode.NO_OPERATOR_REQUIRED),
        ("redeploy", FailureCode.NO_OPERATOR_REQUIRED),
    ],
)
def test_a_command_with_nothing_to_work_on_is_refused(verb, code):
    assert refuses(serving(), verb, code)


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("preflight", FailureCode.PREFLIGHT),
        ("compare", FailureCode.COMPARE),
        ("seal", FailureCode.SEAL),
        ("start", FailureCode.START),
    ],
)
def test_a_deploy_fails_with_the_code_of_the_action_that_failed(kind, code):
    world = serving().change_files("new")
    world.failing = {kind}
    assert answer(world, "up").code is code and failed(world, code, "it broke")


@pytest.mark.parametrize(
    ("behaviour", "run", "code"),
    [
        ("exits", {}, FailureCode.APP_EXITED),
        ("forged", {}, FailureCode.PROOF_REFUSED),
        ("eager", STATEFUL, FailureCode.ACTIVE_WITHOUT_LEASE),
    ],
)
def test_a_deploy_fails_with_the_code_of_what_its_app_did(behaviour, run, code):
    assert failed(serving(run=run).bind("web", 2, behaviour, run=run).run(2), code)


def test_a_rollback_fails_if_the_earlier_release_fails_its_checks():
    world = serving().bind("web", 2).run(1)
    world.failing = {"preflight"}
    assert answer(world, "rollback").code is FailureCode.PREFLIGHT and world.version() == 2


def test_a_rollback_fails_if_another_target_has_taken_its_state():
    world = serving(run=STATEFUL).bind("web", 2, run=STATEFUL).run(1)
    world.machine.taken_states.add("web")
    reply = answer(world, "rollback", accept_state=True)
    assert reply.code is FailureCode.STATE_IN_USE and says(reply.message, "/home/targets/web/state", "of another home")


@pytest.mark.parametrize(("verb", "run", "seconds"), [("halt", STATEFUL, 5), ("halt", {}, 30), ("down", STATEFUL, 30)])
def test_only_a_halt_of_a_stateful_target_cuts_its_drain_short(verb, run, seconds):
    world = serving(run=run)
    asked, world.app().busy_until = world.now, world.now + 1000
    assert answer(world, verb, 40).ok and world.times("stop") == about([asked + seconds])
