"""The pytest plugin. It loads by entry point, and imports no torch by itself."""

import pytest

from .. import _accept
from . import _collection, _dead_device, _journal, _reporting, _turns
from ._options import pytest_addoption, pytest_load_initial_conftests

__all__ = ["pytest_addoption", "pytest_configure", "pytest_load_initial_conftests"]


def pytest_configure(config: pytest.Config) -> None:
    _accept.begin()
    config.pluginmanager.register(_collection.Collection(config), "torchtestkit-collection")
    config.pluginmanager.register(_reporting.Reporting(config), "torchtestkit-reporting")
    _journal.register(config)  # First, so that a shard is cut before `--ttk-after` applies.
    config.pluginmanager.register(_dead_device.DeadDevices(config), "torchtestkit-dead-device")
    config.pluginmanager.register(_turns.Turns(config), "torchtestkit-turns")
