"""Starts a child's own pytest session, with the runner's arguments, and collects one file in it.

That session loads the same plugins and conftests, but reports nothing and never finishes.
"""

from __future__ import annotations

import contextlib
import os
import unittest
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from .._base.errors import UsageError
from .._ranks.child import loading
from .._ranks.protocol import repeats
from .._ranks.protocol.job import Job
from . import _internals
from ._children import name_in_file
from ._options import CHILD
from ._seeds import Seeds
from ._variants import Variants

_OF_THE_RUNNER = (
    *("debugging", "faulthandler", "pastebin", "stepwise", "warnings"),
    *("threadexception", "unraisableexception"),
    *("html", "pytest-testmon", "pytest_reportlog", "randomly", "rerunfailures", "timeout"),
)
"""These plugins report on a run, or steer it, which is the runner's job."""
_OPTIONS: dict[str, object] = {
    "capture": "no",
    "log_file": os.devnull,
    **dict.fromkeys(("cacheclear", "failedfirst", "lf", "newfirst", "setupshow"), False),
    **dict.fromkeys(("debug", "xmlpath")),
    "maxfail": 0,
    "cov_source": [],
    "dist": "no",
}
"""These replace the runner's options, for plugins that a test may have a use for."""


class ChildSession:
    def __init__(self, job: Job, running: object, seeds: Seeds) -> None:
        """`running` is the plugin that will run the items."""
        assert job.session is not None
        self._seeds = seeds
        self._items: dict[str, pytest.Function] = {}
        self._problems: list[BaseException] = []
        self._is_collected = False
        self.__name__ = CHILD  # pluggy registers a plugin under this name.
        arguments = list(job.session["arguments"])
        end = arguments.index("--") if "--" in arguments else len(arguments)
        arguments[end:end] = [
            # pytest empties this folder, so it must not be the runner's.
            f"--basetemp={Path(job.session['folder'], str(os.getpid()))}",
            "-Wignore::pytest.PytestAssertRewriteWarning",  # The warm process has the plugins.
        ]
        with _from_where_the_run_began(job):
            config = _internals.parse(arguments, self)
            vars(config.option).update(_OPTIONS)
            for name in _OF_THE_RUNNER:
                config.pluginmanager.set_blocked(name)
            for line in job.session["markers"]:
                config.addinivalue_line("markers", line)
            config.pluginmanager.register(Variants(adopts=False))
            config.pluginmanager.register(running)
            with _quiet(config):
                self.session = _internals.start(config)
        _internals.base_folder(config)

    def find(self, job: Job) -> pytest.Function:
        assert job.session is not None
        manager = self.session.config.pluginmanager
        loading.note_loaded(manager.get_plugins())
        for module in job.imports:
            path = Path(module.file)
            is_above = path.name == "conftest.py" and path.parent in Path(job.module.file).parents
            if not is_above and module.file != job.module.file:
                loading.load_for_its_registrations(module)
        if not self._is_collected:
            self._is_collected = True
            (config := self.session.config).args = [job.session["file"]]
            with _quiet(config):
                config.hook.pytest_collection(session=self.session)
        if (item := self._items.get(job.holder)) is not None:
            loading.note_loaded([*manager.get_plugins(), item.module])
            return item
        raise next(iter(self._problems), None) or UsageError(
            f"{job.holder} does not exist when a rank imports {job.module.file}. A test and its "
            "parameters must be the same on every import."
        )

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, Any, None]:
        vars(early_config.known_args_namespace).update(_OPTIONS)  # Some plugins begin this early.
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
        if not isinstance(collector, pytest.Module):
            yield
            return
        with repeats.step(str(collector.path)):
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Module):
            self._seeds.note_import(collector)

    def pytest_itemcollected(self, item: pytest.Function) -> None:
        self._items[name_in_file(item)] = item

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self._problems.append(unittest.SkipTest(report.nodeid))

    def pytest_exception_interact(self, call: pytest.CallInfo[Any]) -> None:
        if call.when == "collect" and call.excinfo is not None:
            error = call.excinfo.value
            is_wrapped = isinstance(error, pytest.Collector.CollectError)
            self._problems.append((is_wrapped and error.__cause__) or error)


@contextlib.contextmanager
def _from_where_the_run_began(job: Job) -> Iterator[None]:
    """The runner's variables and folder already have what its conftests did to them."""
    assert job.session is not None
    os.chdir(job.session["start"])
    try:
        yield
    finally:
        os.environ.update(job.surroundings.environ)
        os.chdir(job.surroundings.cwd)


@contextlib.contextmanager
def _quiet(config: pytest.Config) -> Iterator[None]:
    """Hides pytest's header. The runner's verbosity still decides how much an `assert` shows."""
    verbosity, config.option.verbose = config.getoption("verbose", 0), -2
    try:
        yield
    finally:
        config.option.verbose = verbosity
