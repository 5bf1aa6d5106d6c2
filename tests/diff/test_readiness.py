"""What differs between the strategies, beyond the deploys in the other files."""

import pytest

from reconciler.model.facts import Proof
from reconciler.model.record import OdinSequence, OdinSequences
from tests.diff.stories import STATEFUL, decide, serving
from tests.simulation.world import World

ODIN = {"readiness": "odin"}


def report(world, sequence, *, signer="odin", verdict="ready"):
    number = OdinSequence(signer, sequence, f"digest {sequence}")
    return Proof("odin", world.now, world.now, verdict, "", digest="presence", sequence=number)


def ways_asked(world):
    return [challenge.via for challenge in world.performed("challenge")]


@pytest.mark.parametrize(
    ("route", "deploy", "later"), [("http", ["odin", "stable"], "stable"), ("none", ["odin"], "odin")]
)
def test_odin_is_asked_only_where_no_route_can_be(route, deploy, later):
    world = World().bind(route=route, changed=ODIN).run(1)
    assert ways_asked(world) == deploy
    assert ways_asked(world.run(30))[-1] == later


@pytest.mark.parametrize(("route", "ways"), [("http", ["private", "stable"]), ("none", [])])
def test_an_admitted_release_is_started_again_without_odin(route, ways):
    world = serving(route=route, changed=ODIN)
    world.kill()
    world.run_until(lambda: world.told("admitted"))
    assert [challenge.via for challenge in world.performed("challenge") if challenge.reason != "supervision"] == ways


def test_a_writer_that_was_started_without_odin_is_leased_on_odin_s_first_report():
    world = serving(route="none", run=STATEFUL, changed=ODIN)
    world.kill()
    launch = world.run_until(lambda: world.told("admitted")).app().launch.id
    assert decide(world, proofs={launch: report(world, 1, verdict="unready")}).record.safety.lease_epoch == 1
    (grant, *_) = decide(world, proofs={launch: report(world, 1, verdict="warming")}).actions
    assert (grant.kind, grant.launch.lease.epoch, grant.launch.lease.warming) == ("grant", 2, "presence")


def test_a_candidate_s_challenge_names_the_incumbent_and_the_highest_report():
    world = serving(changed=ODIN).bind("web", 2, changed=ODIN).reach("Warming")
    incumbent = world.record().launches.serving.launch
    proofs = {incumbent.id: report(world, 7)}
    (challenge,) = [action for action in decide(world, proofs=proofs).actions if action.reason == "Warming"]
    assert (challenge.incumbent, challenge.last_sequence.sequence, challenge.patient) == (incumbent, 7, False)


@pytest.mark.parametrize(("signer", "sequence", "highest"), [("odin", 9, 9), ("odin", 3, 7), ("rekeyed", 1, 1)])
def test_the_highest_report_only_rises_unless_odin_has_a_new_key(signer, sequence, highest):
    world = serving(route="none", changed=ODIN)
    launch = world.app().launch.id
    record = world.record().replacing(OdinSequences(highest=OdinSequence("odin", 7, "")))
    known = decide(world, record, proofs={launch: report(world, sequence, signer=signer)}).record.odin
    assert (known.highest.sequence, known.by_launch[launch].sequence) == (highest, sequence)
