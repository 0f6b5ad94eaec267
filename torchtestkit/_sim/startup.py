"""Has the simulator answer to "cuda" from the moment that torch is imported.

This file imports no torch, because every Python process with the switch set loads it as it starts.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys

from .. import _settings
from .._base.errors import UsageError
from .._base.imports import after_import
from .._settings.table import SWITCHES

_SWITCH = next(switch for switch in SWITCHES if switch.name == "simulate")
VARIABLE = _SWITCH.variables[0]


@functools.cache
def follow_variable() -> None:
    """Installs the simulator when torch is imported, if the variable then asks for it."""
    after_import("torch", _install_if_asked)


def follow_settings() -> None:
    """Installs the simulator now, if a flag, the variable or `pyproject.toml` asks for it.

    The answer is exported, so that every process which a test starts has the same devices.
    """
    with _settings.previewed():
        wanted = _settings.current().simulate
    if wanted != "off" or VARIABLE in os.environ:
        os.environ[VARIABLE] = wanted
    if wanted != "off":
        importlib.import_module("torch")
        _install_if_asked()
    elif is_answering():
        raise UsageError(f"It is too late to turn {VARIABLE} off, as torch has been imported.")


def follow_readable_settings() -> None:
    """Acts like `follow_settings`, but leaves bad settings for their next reader to report."""
    try:
        with _settings.previewed():
            _settings.current()
    except UsageError:
        return
    follow_settings()


def is_answering() -> bool:
    """Whether "cuda" means the simulator in this process."""
    return getattr(sys.modules.get(f"{__package__}.context"), "TYPE", None) == "cuda"


def _install_if_asked() -> None:
    text = os.environ.get(VARIABLE, "").strip()
    try:
        wanted = _SWITCH.parse(text or "off")
    except ValueError as error:
        raise UsageError(f"{VARIABLE}={text} {error}") from None
    if wanted == "cuda" and not is_answering():
        from .probe import check_installable

        check_installable("cuda")
        from .install import install

        install("cuda")
