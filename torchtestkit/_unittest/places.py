"""Finds the user's own line for a variant, a device class, or a test that a suite has inherited."""

from __future__ import annotations

import contextlib
import functools
import inspect

from .._base.kit_class import own_catalog
from .._outcomes.tracebacks import is_plumbing


def place_of(cls: type, method: str | None) -> tuple[str, int] | None:
    """Returns the file and line of the method or, if the kit wrote the method, of the class."""
    catalog = own_catalog(cls)
    case = catalog.cases.get(method) if catalog else None
    function = case.source.function if case else getattr(cls, method or "", None)
    code = getattr(inspect.unwrap(function), "__code__", None) if function else None
    if code is not None and not is_plumbing(code.co_filename):
        return code.co_filename, code.co_firstlineno
    return _of_class(vars(cls).get("_ttk_template", cls))


@functools.cache
def _of_class(cls: type) -> tuple[str, int] | None:
    """The answer is cached, because `inspect` parses the whole file to find a class."""
    with contextlib.suppress(OSError, TypeError):
        return inspect.getfile(cls), inspect.getsourcelines(cls)[1]
    return None
