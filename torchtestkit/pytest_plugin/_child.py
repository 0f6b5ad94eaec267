"""Runs a pytest item in a rank or an isolated process, among its own fixtures.

Nothing is pickled. The server is a pytest session that has collected the test's file. It sets up
the wide fixtures once, and then forks. Each child runs pytest's phases for the one item, and so
the function's fixtures. A child that is a fresh interpreter does all of that by itself.
"""

from __future__ import annotations

import logging
import os
import sys
import unittest
from collections.abc import Generator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import pytest

from .._base.kit_class import is_kit_class
from .._outcomes.events import Event, Subtest
from .._ranks.child import loading
from .._ranks.child.assignment import Assignment
from .._ranks.protocol.job import Job
from .._unittest.capture import Capture
from .._unittest.front_end import hand_over
from . import _internals, _late_marks
from ._attempt import Attempt
from ._child_session import ChildSession
from ._file_locks import FileLocks
from ._item_test import engine_test, give_host, replaced
from ._seeds import Seeds
from ._shared_fixtures import SharedFixtures
from ._surrounding import Surrounding
from ._variants import case_to_run

_MEETING = ("MASTER_ADDR", "MASTER_PORT")
_PLACE = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
_OF_XDIST = {"worker_id": "PYTEST_XDIST_WORKER", "testrun_uid": "PYTEST_XDIST_TESTRUNUID"}


def start_session(job: Job) -> Child:
    return Child(job)


def run_in_child(item: pytest.Function, assignment: Assignment) -> None:
    assert isinstance(loading.session, Child)
    loading.session.run(item, assignment)


class Child(Surrounding):
    """Implements `Session`, and is the kit's plugin in that session."""

    def __init__(self, job: Job) -> None:
        assert job.session is not None
        super().__init__(Seeds())
        self._assignment: Assignment | None = None
        self._place: dict[str, str] = {}
        """These variables say which rank this is, and where the ranks meet."""
        folder = job.session["folder"]
        self._locks = FileLocks(lambda: folder)
        self._pytest = ChildSession(job, self, self.seeds)
        self._shared = SharedFixtures(self._pytest.session, self.seeds, Path(folder))

    def find(self, job: Job) -> pytest.Function:
        return self._pytest.find(job)

    def set_up_shared(self, item: pytest.Function, job: Job) -> bool:
        return self._shared.set_up(item)

    def tear_down(self) -> list[Event]:
        return self._shared.tear_down()

    def run(self, item: pytest.Function, assignment: Assignment) -> None:
        assert assignment.job.session is not None
        self._assignment = assignment
        self._place = {name: os.environ[name] for name in (*_MEETING, *_PLACE) if assignment.place}
        self._shared.inherit(item)
        os.environ.update(self._place)  # A fixture that ran in the server knew of no rank.
        self._shared.check(item, assignment.job.session["fixtures"])
        if is_kit_class(item.cls):
            item.cls._ttk_enter_child(assignment)
            _internals.forget_instance(item)
        if not logging.root.handlers:  # pytest would keep the records for a report that none sees.
            logging.root.addHandler(logging.StreamHandler(sys.__stderr__))
        add_marker = _late_marks.noting(item, assignment.job.session["folder"])
        with replaced(item, "add_marker", add_marker):
            item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        unittest.case.doModuleCleanups()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool:
        _internals.run_unlogged(item, None)
        return True

    def begin(self, item: Any) -> AbstractContextManager[object]:
        assert self._assignment is not None
        if (case := case_to_run(item)) is None:
            self.seeds.seed(item)  # A fixture gives every rank the same numbers.
            return nullcontext()
        test = engine_test(item, case)
        return self.begin_attempt(Attempt(item, test, self._assignment.recorder, self._assignment))

    def call(self, item: Any) -> AbstractContextManager[object]:
        assert self._assignment is not None
        give_host(item)
        hand_over(instance := item.instance, self._assignment)
        capture = Capture(instance, self._assignment.recorder)
        return replaced(item, "runtest", lambda: instance(capture))

    def is_seeded(self) -> bool:
        return True

    @pytest.hookimpl(specname="pytest_fixture_setup", hookwrapper=True)
    def pytest_fixture_setup_sharing_locks(self, request: Any) -> Generator[None, Any, None]:
        with self._locks.sharing(request):
            yield
        if request.scope != "function":  # It then has the same effect as in the server.
            os.environ.update(self._place)

    @pytest.hookimpl(specname="pytest_fixture_setup", tryfirst=True)
    def pytest_fixture_setup_from_the_runner(self, fixturedef: Any, request: Any) -> object:
        """Gives all ranks one `tmp_path`, and so one `tmpdir`, and the runner's xdist worker."""
        name, plugin = fixturedef.argname, fixturedef.func.__module__
        value: object = None
        if (name, plugin) == ("tmp_path", "_pytest.tmpdir") and self._assignment is not None:
            value = self._assignment.place and self._assignment.place.shared_dir
        elif name in _OF_XDIST and plugin == "xdist.plugin":
            value = os.environ.get(_OF_XDIST[name])
        if value is not None:
            _internals.give_value(fixturedef, request, value)
        return value

    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        assert self._assignment is not None
        recorder = self._assignment.recorder
        if call.when == "setup" and self._place:  # A fixture may have chosen a port for each rank.
            os.environ.update({name: self._place[name] for name in _MEETING})
        if call.excinfo is not None:
            # During the body, only the `subtests` fixture has anything to report.
            subtest = Subtest(None, {}) if recorder.in_body else None
            recorder.raised(call.excinfo.value, in_body=recorder.in_body, subtest=subtest)
