"""Checks what the switches demand of a run, even of one that has none of the kit's classes.

This file imports torch only if a switch asks for something that needs it.
"""

from __future__ import annotations

from .. import _settings


def install_simulator() -> None:
    """Makes `sim` exist before the first adopted test module, which may use it at import."""
    settings = _settings.current()
    if settings.adopt and "sim" in settings.devices:
        from .. import _devices

        if _devices.names().issuperset(settings.devices):  # Or a module has yet to register one.
            _devices.selected()


def check(*, has_cases: bool) -> None:
    """Raises `UsageError` for a device that is absent, once all the tests have been loaded.

    If some tests are the kit's or adopted, it does so for a bad plugin or known failure too.
    """
    if set(_settings.own().devices) - {"cpu"}:
        from .. import _devices

        _devices.selected()
    if has_cases:
        from .._ci.known_failures.reading import entries
        from .._execution import plugins

        plugins.load()
        entries()
