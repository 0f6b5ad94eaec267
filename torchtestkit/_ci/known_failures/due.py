"""Finds the known failures that must match a test of this run. Others may be for omitted tests."""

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
    """Returns the patterns that must match a test, each with the id of its module or folder.

    `places` are the folders and files from which the run left out no test. A pattern belongs to the
    folder or file that it begins with, or else to the folder of the known-failures file.
    """
    name = _settings.current().known_failures
    if name is None:
        return {}
    try:
        patterns = [entry["test"].strip() for entry in toml.parse(Path(name))["known"]]
    except (AttributeError, LookupError, OSError, TypeError, UsageError):
        return {}  # The kit's classes report what is wrong with the file.
    given, found = [Path(place).resolve() for place in places], {}
    for place in given:
        inside = place / "file"
        root = inside.parents[len(Path(from_root(str(inside))).parts) - 1]
        for pattern in filter(_names_no_absent_variant, patterns):
            path = _file_or_folder_of(root, pattern.split("."))
            if (path or Path(name).resolve()).is_relative_to(place):
                found[pattern] = dotted(str(path)) if path else ""
    return found


def _file_or_folder_of(root: Path, parts: Sequence[str]) -> Path | None:
    path = None
    for part in parts:
        names = _listing(path or root)
        if f"{part}.py" in names:
            return names[f"{part}.py"]
        if part not in names or not names[part].is_dir():
            break
        path = names[part]
    return path


@functools.cache
def _listing(folder: Path) -> dict[str, Path]:
    """Lists a folder by name. `exists` can raise on a pattern, and may ignore letter case."""
    return {path.name: path for path in folder.glob("*")}


def _names_no_absent_variant(pattern: str) -> bool:
    from ... import _devices
    from ..._variants.names import dtypes_by_name

    settings = _settings.current()
    if "compiled" in pattern:
        exists = settings.compile != "off" and not settings.compile_paths
    else:
        exists = settings.compile != "only"
    dtypes = dtypes_by_name()
    kept = [dtypes.get(name) for name in settings.dtypes or dtypes]
    if any(dtypes[word] not in kept for word in re.split(r"[\W_]", pattern) if word in dtypes):
        return False
    absent = _devices.names().difference(settings.devices or _devices.selected())
    return exists and not any(
        re.search(rf"(?<![a-z]){device}(?![a-z])|{device.upper()}", pattern) for device in absent
    )
