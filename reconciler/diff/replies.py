"""Answers the requests that wait for the admitted release to serve again, as after `restart` or `resolve --restore`."""

from reconciler.diff.draft import Draft
from reconciler.model.codes import Cause


def take_awaiting_start(draft: Draft) -> tuple[int, ...]:
    """Remove those requests from the record, and return them. The caller has to answer them."""
    requests = draft.record.requests
    draft.change(requests.with_awaiting_start(()))
    return requests.awaiting_start


def refuse_awaiting_start(draft: Draft, cause: Cause) -> None:
    draft.refuse(take_awaiting_start(draft), cause)
