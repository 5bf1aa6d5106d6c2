"""What the record keeps of Odin's word."""

from reconciler.diff.draft import Draft


def remember(draft: Draft) -> None:
    """Raise the high-water marks, in the same write as whatever is decided on that evidence."""
    record, marks = draft.record, {}
    for launch in record.live_launches():
        proof = draft.observed.proofs.get(launch.id)
        if mark := (proof and proof.mark) or record.marks.get(launch.id):
            marks[launch.id] = mark
    highest = record.marks.get(record.name)
    for launch_id, mark in marks.items():
        rekeyed = highest and mark.signer != highest.signer and mark != record.marks.get(launch_id)
        if highest is None or rekeyed or (mark.signer == highest.signer and mark.sequence > highest.sequence):
            highest = mark
    marks |= {record.name: highest} if highest else {}
    if marks != record.marks:
        draft.update(marks=marks)
