"""Finds what would stop a deploy later, while the incumbent is still untouched.

The loop, the dry run and `doctor` all ask `check`. Nothing is written, and only what is certain to fail is refused.
`deploy` has the order of the checks, and each other module one subject.
"""

from reconciler.observed.preflight.deploy import check

__all__ = ["check"]
