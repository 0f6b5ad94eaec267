"""Makes a fork of the warm process behave as a fresh interpreter, and runs a test run in it."""

from __future__ import annotations

import contextlib
import importlib
import json
import linecache
import os
import sys
import traceback
from pathlib import Path
from typing import Any, NoReturn

from ... import _settings
from ..._base import descriptors, environment
from .. import cleanliness, exit_handlers, libraries, standby
from ..surroundings import Surroundings
from .pool import Warmth

set_by_libraries: dict[str, str] = {}
"""The libraries in the warm process set these variables as they were imported."""

_READ_BY_TORCH = ("TORCH", "PYTORCH_", "OMP_", "MKL_", "OPENBLAS_", "TRITON_")
_NOT_READ_BY_TORCH = ("TORCHTESTKIT_", "PYTORCH_TEST_", "TORCHINDUCTOR_CACHE_DIR")


class _Notes:
    """Gathers what the runner tells the commanding process as it ends."""

    def __init__(self, file: str, terms: dict[str, Any]) -> None:
        self._file, self._terms, self._known = Path(file), terms, set(sys.modules)
        self._warmth, self._why = Warmth.LIBRARIES, ""
        self._putenv, self._pid = os.putenv, os.getpid()

    def watch_variables(self) -> None:
        os.putenv = self._notice  # `os.environ` calls it for each change.

    def stop_watching(self) -> None:
        os.putenv = self._putenv

    def _notice(self, key: Any, value: Any) -> None:
        """A library that is imported already would miss a variable that the project sets for it."""
        name, files = os.fsdecode(key), _importing()
        is_of_a_library = bool(files) and not cleanliness.is_of_the_project(files[0])
        is_news = os.environ.get(name) != os.fsdecode(value) and not is_of_a_library
        if is_news and not name.startswith(_NOT_READ_BY_TORCH):
            warmth = Warmth.NOTHING if name.startswith(_READ_BY_TORCH) else Warmth.TORCH
            if warmth < self._warmth and (files or warmth is Warmth.NOTHING):
                self._warmth, self._why = warmth, f"the project sets {name} as its tests load"
                if warmth is Warmth.NOTHING or self._terms["holds_libraries"]:
                    self.write(gave_up=True)
                    os._exit(1)
        self._putenv(key, value)

    def write(self, *, gave_up: bool) -> None:
        # The warm process has told of the modules that it holds, and they are far more.
        new = [name for name in list(sys.modules) if name not in self._known]
        project = cleanliness.project_modules(new)
        tests = {name.partition(".")[0] for name in project}
        names = [] if gave_up else [*libraries.among(new, tests), *standby.imported_by_ranks]
        told = {
            "gave_up": gave_up,
            "warmth": self._warmth,
            "why": self._why,
            "libraries": [name for name in names if not _holds_tests(name)],
            "had_ranks": standby.was_wanted,
            "library_files": libraries.files_of(new),
            "project_files": list(project.values()),
        }
        if os.getpid() == self._pid:
            self._file.write_text(json.dumps(told), encoding="ascii")


def _holds_tests(module: str) -> bool:
    """pytest must import tests itself, to rewrite their asserts, even if they are installed."""
    last = module.rpartition(".")[2]
    return last.startswith("test_") or last.endswith("_test") or last == "conftest"


def _importing() -> list[str]:
    """Returns the files that are being imported, the innermost first."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return [
        frame.f_code.co_filename
        for frame in frames
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__"
    ]


_notes: _Notes | None = None


def tests_are_loaded() -> None:
    """Says that it is now too late to give up, and start again from a cooler process."""
    if _notes is not None:
        _notes.stop_watching()


def main(call: dict[str, Any], notes: str, terms: dict[str, Any]) -> NoReturn:
    global _notes
    status: object = 1
    try:
        _notes = _Notes(notes, terms)
        surroundings = Surroundings(**terms["surroundings"])
        if terms["is_a_fork"] and terms["wants_a_standby"]:
            standby.make(surroundings)
        _become_fresh(surroundings, call["variables"], is_a_fork=terms["is_a_fork"])
        if terms["is_a_fork"]:
            _notes.watch_variables()
        status = importlib.import_module(call["module"]).main(*call["arguments"])
    except SystemExit as exit:
        status = exit.code
    except BaseException:
        traceback.print_exc()
    with contextlib.suppress(Exception):  # A test may have left anything broken.
        assert _notes is not None
        _notes.write(gave_up=False)
    exit_handlers.run()
    descriptors.flush_output()
    os._exit(status if isinstance(status, int) else int(status is not None))


def _become_fresh(surroundings: Surroundings, variables: dict[str, str], is_a_fork: bool) -> None:
    surroundings.enter()
    os.environ.update(set_by_libraries | variables)
    _settings.configure({}, ())  # A test module may yet set a switch.
    environment.import_from_the_working_directory()
    if is_a_fork:
        import torch

        importlib.invalidate_caches()
        linecache.clearcache()
        # OpenMP takes a list, with a count for each level of nesting.
        threads = variables.get("OMP_NUM_THREADS", "").partition(",")[0]
        torch.set_num_threads(int(threads) if threads else libraries.usual_threads())
        # Every fork would otherwise draw the same numbers, and no test would be random.
        torch.default_generator.seed()
        if (numpy := sys.modules.get("numpy.random")) is not None:
            numpy.seed()
