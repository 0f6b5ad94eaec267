"""This package is the pytest plugin. It loads by entry point, and imports no torch by itself."""

from collections.abc import Iterator

import pytest

from .. import _settings
from .._base.errors import UsageError
from .._unittest import program
from . import _simulated
from ._accepting import Accepting
from ._collection import Collection
from ._dead_device import DeadDevices
from ._debugging import Debugging
from ._engaging import Engaging
from ._flaky import Flaky
from ._head_start import HeadStart
from ._header import Header
from ._journal import Describing, Writing
from ._options import CHILD, as_usage_errors, pytest_addoption, pytest_load_initial_conftests
from ._reporting import Reporting
from ._shards import Shards
from ._switches import Switches
from ._turns import Turns

__all__ = ["pytest_addoption", "pytest_configure", "pytest_load_initial_conftests"]


def pytest_configure(config: pytest.Config) -> None:
    program.leave_to_pytest()
    if config.pluginmanager.has_plugin(CHILD):
        config.pluginmanager.register(Collection(config))
        return
    with as_usage_errors():
        adopts = _settings.own().adopt
    # Of two hooks that ask to run last, the one registered later runs later. So a shard is cut
    # before `--ttk-after` applies, and the journal sees a report once the report is final.
    plugins = [Collection(config), Reporting(config), *_of_a_whole_run(config, adopts)]
    plugins += [Switches(config, adopts), Engaging(config, adopts)]
    if config.getoption("usepdb", False):
        plugins.append(Debugging(config))
    for plugin in (Accepting(), HeadStart(), *plugins, DeadDevices(config), Turns(config)):
        config.pluginmanager.register(plugin, f"torchtestkit-{type(plugin).__name__.lower()}")


def _of_a_whole_run(config: pytest.Config, adopts: bool) -> Iterator[object]:
    with _settings.previewed():
        try:
            settings = _settings.current()
        except UsageError as error:
            # A project that does not use the kit may have its own idea of `RUN_SLOW`.
            if str(error).startswith(_settings.SHARED) and not adopts:
                return
            raise pytest.UsageError(str(error)) from None
        yield Header()
        if settings.retries:
            yield Flaky()
        yield from _simulated.plugins(settings)
        if program.is_needed():
            yield (shards := Shards(config))
        if settings.report is not None:
            yield Describing()
            yield from filter(None, [Writing.if_wanted(config, shards)])
