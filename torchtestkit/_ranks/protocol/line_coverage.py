"""Lets coverage.py count the lines that ranks run, with no configuration from the user."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_OPTIONS = ("branch", "source", "source_pkgs", "include", "omit", "relative_files", "cover_pylib")


def _measuring() -> Any:
    module = sys.modules.get("coverage")
    return module.Coverage.current() if hasattr(module, "Coverage") and module else None


def options() -> dict[str, Any] | None:
    """Returns the options of coverage.py in this process, or `None` if it is not measuring."""
    current = _measuring()
    if current is None:
        return None
    given = {name: current.get_option(f"run:{name}") for name in _OPTIONS}
    # pytest-testmon gives its patterns as a set.
    return {name: list(v) if isinstance(v, set) else v for name, v in given.items()}


@contextmanager
def measured(given: dict[str, Any] | None, file: Path) -> Iterator[None]:
    """Measures the block in a rank with the parent's options, and saves the data to `file`."""
    if given is None:
        yield
        return
    coverage = importlib.import_module("coverage").Coverage(str(file), config_file=False)
    for name, value in given.items():
        coverage.set_option(f"run:{name}", value)
    # These warnings are about a whole run, so they are left to the parent.
    quiet = ["no-data-collected", "module-not-imported", "module-not-measured", "already-imported"]
    coverage.set_option("run:disable_warnings", quiet)
    coverage.start()
    try:
        yield
    finally:
        coverage.stop()
        coverage.save()


def merge(file: Path) -> None:
    """Adds the lines that a rank saved in `file` to the parent's own coverage data.

    They count for the parent's current context, which is how pytest-testmon tells tests apart.
    """
    if (current := _measuring()) is not None and file.exists():
        data = sys.modules["coverage"].CoverageData(str(file))
        data.read()
        ours, files = current.get_data(), data.measured_files()
        if data.has_arcs():
            ours.add_arcs({name: arcs for name in files if (arcs := data.arcs(name))})
        elif files:
            ours.add_lines({name: lines for name in files if (lines := data.lines(name))})
