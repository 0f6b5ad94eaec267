"""Makes `EXPECTTEST_ACCEPT=1` work for tests that run many times over, in many processes.

expecttest rewrites a file at once, by line number. Here every process only leaves claims in a
folder, and the process that began the run edits the files when it exits. Until then the files stay
as each process imported them.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from .._outcomes.tracebacks import callers
from .._processes import janitor

_FOLDER = "_TTK_ACCEPTED"
_MARKED = "_TTK_MARKED_TO_FAIL"

_compares_only = False


def begin() -> bool:
    """Returns whether the run accepts new output.

    The run's first process calls this function before it starts any other process.
    """
    if os.environ.get("EXPECTTEST_ACCEPT") and _FOLDER not in os.environ:
        folder = janitor.lasting_folder()
        os.environ[_FOLDER] = str(folder)
        atexit.register(_finish, folder, os.getpid())
    return _FOLDER in os.environ


def take_over(module: ModuleType | None) -> None:
    """Takes over every inline expectation in this process, if the run accepts new output.

    `module` is a test module, whose text is remembered as it was imported.
    """
    if begin():
        import expecttest

        from . import claims

        expecttest.assert_expected_inline = partial(_accept, Path(os.environ[_FOLDER]))
        with contextlib.suppress(OSError):
            claims.as_imported(Path(getattr(module, "__file__", None) or "").resolve())


def compare_only(is_wanted: bool) -> None:
    """Makes expectations compare and never accept, for a variant that is expected to fail.

    The output of such a variant is known to be wrong.
    """
    global _compares_only
    _compares_only = is_wanted


def is_accepting() -> bool:
    """Whether the running test's output is to replace what it expected."""
    return begin() and not (_compares_only or _MARKED in os.environ)


@contextlib.contextmanager
def marked_to_fail() -> Iterator[None]:
    """Turns accepting off for a runner's own `xfail` mark. Ranks see that in the environment."""
    os.environ[_MARKED] = "1"
    try:
        yield
    finally:
        os.environ.pop(_MARKED, None)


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
    if not is_accepting():
        (assert_eq or expecttest.assert_eq)(
            expect, actual, msg="A known failure is never accepted."
        )
        return
    caller = callers(sys._getframe(1))[skip]
    file, line = (pos.filename, pos.lineno) if pos else (caller.f_code.co_filename, caller.f_lineno)
    claims.claim(folder, Path(file).resolve(), line, expect, actual, debug_id)


def _finish(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        from . import claims

        for line in claims.settle(folder):
            print(line, file=sys.stderr)
