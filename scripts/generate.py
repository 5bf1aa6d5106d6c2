"""Rewrites the parts of the docs that come from the code: `python -m scripts.generate`.

A part stands between `<!-- generated: NAME -->` and `<!-- end -->`. A test fails if one is stale.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from reconciler.model import ledger, phases

DOCS = Path(__file__).parents[1] / "docs"


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    headings = list(headings)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (headings, ["---"] * len(headings), *rows))


def diagram() -> str:
    lines = ["```mermaid", "flowchart LR"]
    for prefix, title, order in (
        ("a", "Most targets", phases.ORDER),
        ("b", "A stateful plain app or worker", phases.FENCE_FIRST),
    ):
        path = " --> ".join(f"{prefix}{phase}[{phase}]" for phase in order)
        lines += [f"  subgraph {prefix} [{title}]", "    direction TB", f"    {path}", "  end"]
    return "\n".join([*lines, "```"])


def phase_table() -> str:
    recipe = {phases.Phase.WARMING: f" ({phases.RECIPE_WARMING_SECONDS} s for a recipe)"}
    rows = (
        (phase, row.work, f"{row.seconds:g} s{recipe.get(phase, '')}", f"`{phase.key}`")
        for phase, row in phases.TABLE.items()
    )
    return table(("Phase", "Work", "Deadline", "Key under `[deadlines]`"), rows)


def bounds() -> str:
    rows = (
        (
            budget,
            bound.ceiling or "one for each reload by a deploy",
            f"the first at once, then {bound.first_wait:g} s doubling to {ledger.LONGEST_WAIT:g} s"
            if bound.first_wait
            else "none",
        )
        for budget, bound in ledger.BOUNDS.items()
    )
    return table(("Budget", "Most in a sliding hour", "Backoff"), rows)


PARTS = {"diagram": diagram, "phases": phase_table, "bounds": bounds}


def refreshed(page: str) -> str:
    return re.sub(
        r"<!-- generated: (\S+) -->\n.*?<!-- end -->",
        lambda part: f"<!-- generated: {part[1]} -->\n{PARTS[part[1]]()}\n<!-- end -->",
        page,
        flags=re.DOTALL,
    )


if __name__ == "__main__":
    for path in DOCS.glob("*.md"):
        path.write_text(refreshed(path.read_text()))
