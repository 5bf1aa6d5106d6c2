"""An app that answers the challenge with its launch's key. If it is stateful, it waits for a lease."""

from dataclasses import replace

from reconciler.diff.draft import Draft
from reconciler.diff.outcomes import Done, Outcome
from reconciler.diff.readiness import evidence
from reconciler.diff.readiness.base import Strategy
from reconciler.model.facts import Proof
from reconciler.model.record import Candidate, Rollout
from reconciler.model.target import Capability, Target


class Signed(Strategy):
    def capabilities(self, target: Target, proof: Proof) -> tuple[Capability, ...]:
        return proof.capabilities

    def warm(self, draft: Draft, rollout: Rollout, candidate: Candidate) -> Outcome:
        """Wait for `ready` or, from an app that needs a lease first, for `warming`."""
        if not rollout.leased:
            return super().warm(draft, rollout, candidate)
        proof = evidence.await_proof(draft, rollout, self.challenge_candidate(draft, rollout, candidate), "warming")
        if not isinstance(proof, Proof):
            return proof
        draft.change(draft.record.launches.moving(replace(candidate, warming=proof.digest)))
        return Done()
