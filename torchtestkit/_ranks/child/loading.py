"""Imports a test module in a child process, as the runner did in the parent."""

from __future__ import annotations

import ast
import importlib
import importlib.machinery
import importlib.util
import operator
import os
import sys
import traceback
from collections.abc import Iterable
from types import CodeType, ModuleType
from typing import Any, Protocol

from ..._base import pytest_asserts
from ..._base.errors import UsageError
from ..._base.module_files import SCRIPT, ModuleFile
from ..._outcomes.events import Event, Kind, kind_of
from ..protocol import repeats
from ..protocol.job import Job


class Session(Protocol):
    """Is a child's own copy of the runner's session, for a runner that does more than import.

    If a job has a `session`, its front end has a function `start_session(job)` that returns one.
    """

    def find(self, job: Job) -> Any:
        """Collects the job's file, and returns the holder for the front end's `run_in_child`."""

    def set_up_shared(self, holder: Any, job: Job) -> bool:
        """Sets up, in the server, what many tests share. Returns whether a fork is still safe."""

    def tear_down(self) -> list[Event]:
        """Tears down all that `set_up_shared` has set up, and returns what went wrong."""


session: Session | None = None

is_importing = False
"""Whether this process is a child, and is importing a test module at this moment."""

_loaded: dict[str, ModuleType] = {}
_failed: set[str] = set()


def import_holder(job: Job) -> Any:
    """Repeats the runner's imports, and returns the class or the function that has the test."""
    global is_importing, session
    is_importing = True
    repeats.repeat(job.steps)
    try:
        if job.session is not None:
            session = session or importlib.import_module(job.front_end).start_session(job)
            return session.find(job)
        for module in job.imports:
            if module.file != job.module.file:
                load_for_its_registrations(module)
            else:
                load(module)
        return operator.attrgetter(job.holder)(load(job.module))
    except SystemExit:
        raise UsageError(
            f"{job.module.file} runs its tests, or exits, when a rank imports it. "
            'Put unittest.main() under if __name__ == "__main__".'
        ) from None
    except BaseException as error:
        if kind_of(error) in (Kind.FAILURE, Kind.ERROR):
            raise
        text = f"{job.module.file} skips itself when a rank imports it, but not in the runner."
        raise UsageError(text) from error
    finally:
        is_importing = False


def load_for_its_registrations(module: ModuleFile) -> None:
    """The import may fail or skip after it has registered something, as it did in the runner.

    That is no verdict of this test. A registration that is missing will be, in due course.
    """
    if module.file not in _failed:
        try:
            load(module)
        except BaseException as error:
            _failed.add(module.file)
            if kind_of(error) is not Kind.SKIP:
                traceback.print_exc()


def note_loaded(modules: Iterable[object]) -> None:
    """Keeps `load` from repeating an import that a session has made."""
    for module in modules:
        if isinstance(module, ModuleType) and (file := getattr(module, "__file__", None)):
            _loaded.setdefault(os.path.abspath(file), module)


def load(module: ModuleFile) -> ModuleType:
    """Imports each file once, although two files such as conftests may share a name."""
    if module.file not in _loaded:
        with repeats.step(module.file):
            _loaded[module.file] = _from_file(*module)
    return _loaded[module.file]


def _from_file(name: str, file: str, has_pytest_asserts: bool) -> ModuleType:
    """Imports a module by file, since in pytest's importlib mode the name may not lead there."""
    # This imports the module's packages, which may import the module itself.
    on_the_path = _leads_to(name, file)
    if on_the_path and name in sys.modules:
        return sys.modules[name]
    loader = _AssertRewriter(name, file) if has_pytest_asserts else None
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} is not a Python module")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if name == SCRIPT:
        module.__spec__ = None
        sys.modules["__main__"] = module
    try:
        spec.loader.exec_module(module)
    except BaseException:
        sys.modules.pop(name, None)
        raise
    package, _, attribute = name.rpartition(".")
    if on_the_path and package:
        setattr(sys.modules[package], attribute, module)
    return module


def _leads_to(name: str, file: str) -> bool:
    try:
        if name in sys.modules:
            found = getattr(sys.modules[name], "__file__", None)
        else:
            found = getattr(importlib.util.find_spec(name), "origin", None)
    except (ImportError, ValueError):
        return False
    return found is not None and os.path.realpath(found) == os.path.realpath(file)


class _AssertRewriter(importlib.machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        source = self.get_data(self.path)
        tree = ast.parse(source, self.path)
        return pytest_asserts.compile_module(tree, source, self.path, rewritten=True)
