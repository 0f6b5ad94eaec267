"""Gives this process the variables and the import path that another has, or would have."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping


def set_variables(wanted: Mapping[str, str]) -> None:
    """Leaves exactly these variables in the environment, and touches only those that differ."""
    present = dict(os.environ)
    for name in present.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update({name: text for name, text in wanted.items() if present.get(name) != text})


def import_from_the_working_directory() -> None:
    """Puts the working directory first on the path, as `python -m` does."""
    if os.getcwd() not in sys.path and "" not in sys.path:
        sys.path.insert(0, os.getcwd())
