"""Reads the switches: a flag beats a variable, which beats `pyproject.toml`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._base.errors import UsageError, suggest
from . import toml
from .table import SHORTHANDS, SWITCHES, Settings, Shard, Switch, boolean


@dataclass(frozen=True)
class _Given:
    text: str
    spelling: str
    """Errors quote this text, which is the setting as the user wrote it."""
    folder: Path = Path()
    """Paths in the value are relative to this folder."""


def load(flags: Mapping[str, str], environ: Mapping[str, str], folders: Iterable[Path]) -> Settings:
    stored = _parse(_from_pyproject(folders))
    passed = _from_shorthands(environ) | _parse(_from_environment(environ))
    passed |= _parse(_from_flags(flags))
    usual = vars(Settings()) | stored
    rerun = {
        switch.variables[0]: as_text(passed[switch.name])
        for switch in SWITCHES
        if switch.name in passed and passed[switch.name] != usual[switch.name]
    }
    values = stored | passed
    if values.get("seed", Settings.seed) != Settings.seed:
        # The file may say "random", so the file cannot be relied on to give this seed again.
        rerun["TORCHTESTKIT_SEED"] = str(values["seed"])
    return Settings(**values, rerun_variables=rerun)


def _parse(given: Mapping[Switch, _Given]) -> dict[str, Any]:
    values = {}
    for switch, entry in given.items():
        text = entry.text.strip()
        try:
            # CI templates spell "not set" as an empty value.
            if text or switch.is_boolean:
                value: Any = switch.parse(text)
                if switch.paths:
                    value = _absolute(value, entry.folder, must_exist=switch.paths == "existing")
                values[switch.name] = value
        except ValueError as error:
            raise UsageError(f"{entry.spelling} {error}") from None
    return values


def _absolute(value: str | tuple[str, ...], folder: Path, must_exist: bool) -> object:
    if not isinstance(value, str):
        return tuple(_absolute(name, folder, must_exist) for name in value)
    path = os.path.realpath(folder / os.path.expanduser(value))
    if must_exist and not os.path.exists(path):
        raise ValueError(f"names {path}, which does not exist.")
    return path


def as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(int(value))
    if isinstance(value, list | tuple) and not isinstance(value, Shard):
        return ",".join(map(str, value))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _from_flags(flags: Mapping[str, str]) -> dict[Switch, _Given]:
    return {
        switch: _Given(flags[switch.name], f"{switch.flag}={flags[switch.name]}")
        for switch in SWITCHES
        if switch.name in flags
    }


def _from_shorthands(environ: Mapping[str, str]) -> dict[str, Any]:
    values = {}
    for variable, backend in SHORTHANDS.items():
        text = environ.get(variable, "")
        try:
            if boolean(text.strip()):
                values = {"compile": "only", "compile_backend": backend}
        except ValueError as error:
            raise UsageError(f"{variable}={text} {error}") from None
    return values


def _from_environment(environ: Mapping[str, str]) -> dict[Switch, _Given]:
    known = [variable for switch in SWITCHES for variable in switch.variables]
    for name in environ:
        if name.upper().startswith("TORCHTESTKIT_") and name not in known:
            raise UsageError(f"The variable {name} is no switch. {suggest(name, known)}")
    given = {}
    for switch in SWITCHES:
        if names := [name for name in switch.variables if name in environ]:
            name = next(filter(environ.get, names), names[0])
            given[switch] = _Given(environ[name], f"{name}={environ[name]}")
    return given


def _from_pyproject(folders: Iterable[Path]) -> dict[Switch, _Given]:
    """Reads the nearest file, at or above one of `folders`, that has the kit's table."""
    for start in folders:
        for folder in (start, *start.parents):
            path = folder / "pyproject.toml"
            if (table := _read_table(path)) is not None:
                return _from_table(table, path)
    return {}


def _read_table(path: Path) -> object:
    try:
        if "torchtestkit" not in toml.read_text(path, errors="replace"):
            return None
        tools = toml.parse(path).get("tool")
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    return tools.get("torchtestkit") if isinstance(tools, dict) else None


def _from_table(table: object, path: Path) -> dict[Switch, _Given]:
    where = f"{path}: [tool.torchtestkit]"
    if not isinstance(table, dict):
        raise UsageError(f'{where} must be a table of keys, such as compile = "both".')
    by_key = {switch.key: switch for switch in SWITCHES}
    given = {}
    for key, value in table.items():
        switch = by_key.get(key.replace("_", "-"))
        if switch is None:
            raise UsageError(f'{where} has no key "{key}". {suggest(key, by_key)}')
        if switch in given:
            raise UsageError(f'{where} sets "{switch.key}" twice, with "-" and with "_".')
        if value == [] or isinstance(value, dict):
            raise UsageError(f"{where} {key} = {value!r} gives no value ({switch.help}).")
        given[switch] = _Given(as_text(value), f"{where} {key} = {value!r}", path.parent)
    return given
