"""`EXPECTTEST_ACCEPT=1` for tests that run many times over, in many processes.

expecttest rewrites a file at once, by line number. Here every process only leaves claims in a
folder, and the one that began the run edits the files when it exits. Until then they stay as each
process imported them.
"""

from __future__ import annotations

import atexit
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from .._report.tracebacks import callers

_FOLDER = "_TTK_ACCEPTED"


def begin() -> None:
    """For the first process of a run, before it starts any other. In the rest it does nothing."""
    if os.environ.get("EXPECTTEST_ACCEPT") and _FOLDER not in os.environ:
        folder = os.environ[_FOLDER] = tempfile.mkdtemp(prefix="torchtestkit-")
        atexit.register(_finish, Path(folder), os.getpid())


def take_over() -> None:
    """Of every inline expectation in this process, if the run accepts."""
    begin()
    if folder := os.environ.get(_FOLDER):
        import expecttest

        expecttest.assert_expected_inline = partial(_accept, Path(folder))


def _accept(
    folder: Path,
    actual: str,
    expect: str,
    skip: int = 0,
    *,
    pos: Any = None,
    expect_filters: dict[str, str] | None = None,
    assert_eq: Callable[..., None] | None = None,
    debug_id: str = "",
) -> None:
    import expecttest

    from . import claims

    if expect_filters:
        actual = expecttest.replace_many(expect_filters, actual)
    caller = callers(sys._getframe(1))[skip]
    file, line = (pos.filename, pos.lineno) if pos else (caller.f_code.co_filename, caller.f_lineno)
    claims.claim(folder, Path(file).resolve(), line, expect, actual, debug_id)


def _finish(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        from . import claims

        try:
            for line in claims.settle(folder):
                print(line, file=sys.stderr)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
