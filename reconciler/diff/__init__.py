"""The one place that decides: desired + record + observed + now -> next record, actions, wake-up.

`diff` is pure. Each rule below looks at the draft record and either makes one transition or says
what it needs: an action, or a time to be woken. The rules run again until none makes a transition,
and only that last round's needs count. So no rule has to anticipate another, and the actions
always belong to the record that is stored with them.
"""

from reconciler.diff import (
    cleanup,
    incidents,
    intent,
    lifecycle,
    odin,
    providers,
    requests,
    routes,
    supervision,
    writers,
)
from reconciler.diff.draft import Draft
from reconciler.model.actions import Decision
from reconciler.model.facts import Desired, Now, Observed
from reconciler.model.record import Record

RULES = (
    odin.remember,
    writers.remember_roots,
    intent.follow_binding,
    requests.take,
    supervision.notice_death,
    intent.withdraw,
    writers.check,
    intent.begin_deploy,
    supervision.begin_restart,
    providers.open_inner_listener,
    routes.converge,
    lifecycle.advance_restart,
    lifecycle.advance_deploy,
    supervision.watch,
    cleanup.retire,
    cleanup.prune,
    requests.confirm_stop,
    requests.refuse_held_restarts,
    incidents.review,
)
MAX_ROUNDS = 200


def diff(desired: Desired, record: Record, observed: Observed, now: Now) -> Decision:
    draft = Draft(desired, record, observed, now)
    for _ in range(MAX_ROUNDS + len(desired.requests)):
        draft.begin_round()
        before = draft.record
        for rule in RULES:
            rule(draft)
            if draft.record is not before:
                break
        else:
            return draft.decision(providers.offer(draft))
    raise RuntimeError(f"the rules for {record.name} do not settle")
