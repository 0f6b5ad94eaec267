"""Reads the marks that `unittest`'s skip decorators leave."""

from __future__ import annotations


def skip_reason(cls: type, function: object) -> str | None:
    """Returns the reason that `unittest.skip` or a similar decorator has given, or `None`."""
    for holder in (cls, function):
        if getattr(holder, "__unittest_skip__", False):
            return str(getattr(holder, "__unittest_skip_why__", ""))
    return None
