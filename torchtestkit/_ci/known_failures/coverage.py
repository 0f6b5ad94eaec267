"""Which known failures must match a test of this run. Any others may be for tests it left out."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ... import _settings
from ..._base.errors import UsageError
from ..._base.paths import dotted, from_root
from ..._settings import toml


def due(places: Iterable[str | Path]) -> dict[str, str]:
    """Of a run that left out no test of these folders and files: patterns, and their modules.

    A pattern is about the folder or file that it begins with, or else that of the list itself.
    """
    name = _settings.current().known_failures
    if name is None:
        return {}
    try:
        patterns = [entry["test"].strip() for entry in toml.parse(Path(name))["known"]]
    except (AttributeError, LookupError, OSError, TypeError, UsageError):
        return {}  # The kit's classes say what is wrong with it.
    given, found = [Path(place).resolve() for place in places], {}
    for place in given:
        inside = place / "file"
        root = inside.parents[len(Path(from_root(str(inside))).parts) - 1]
        for pattern in filter(_names_no_absent_variant, patterns):
            home = _home(root, pattern.split("."))
            if (home or Path(name).resolve()).is_relative_to(place):
                found[pattern] = dotted(str(home)) if home else ""
    return found


def _home(root: Path, parts: Sequence[str]) -> Path | None:
    home = None
    for part in parts:
        names = _listing(home or root)
        if f"{part}.py" in names:
            return names[f"{part}.py"]
        if part not in names or not names[part].is_dir():
            break
        home = names[part]
    return home


@functools.cache
def _listing(folder: Path) -> dict[str, Path]:
    """In place of `exists`, which a pattern can upset, and which may be blind to case."""
    return {path.name: path for path in folder.glob("*")}


def _names_no_absent_variant(pattern: str) -> bool:
    from ... import _devices

    settings = _settings.current()
    if "compiled" in pattern:
        exists = settings.compile != "off" and not settings.compile_paths
    else:
        exists = settings.compile != "only"
    absent = _devices.names().difference(settings.devices or _devices.selected())
    return exists and not any(
        re.search(rf"(?<![a-z]){device}(?![a-z])|{device.upper()}", pattern) for device in absent
    )
