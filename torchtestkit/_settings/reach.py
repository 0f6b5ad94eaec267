"""Finds the switches that a run has set in vain, because none of its tests obeys them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from .sources import as_text
from .table import SWITCHES, Settings

_OTHERS_TOO = ("slow", "skip_fast")
"""Other test tools read these variables as well."""
_OF_THE_WHOLE_RUN = ("shard", "timings", "report", "simulate")
_NEEDS = {
    "adopt": "adopted",
    "compile": "compiled",
    "compile_paths": "compiled",
    "devices": "device",
    "dtypes": "dtype",
    "max_world_size": "children",
    "start_method": "children",
}
"""These switches reach only a test with the given trait. Any other reaches all the kit's tests."""

_ADVICE = {
    "any": "Only the kit's classes and marked functions obey its switches. To bring in other "
    "tests, under pytest or python -m torchtestkit run, set TORCHTESTKIT_ADOPT=1.",
    "adopted": "It needs pytest or python -m torchtestkit run, and tests that are not the kit's.",
    "compiled": "No compiled variant ran. TORCHTESTKIT_ADOPT=1 gives other tests twins too.",
    "device": "No test has variants by device, and TORCHTESTKIT_ADOPT adds none. See @devices.",
    "dtype": "No test has variants by dtype, and TORCHTESTKIT_ADOPT adds none. See @dtypes.",
    "children": "No test has ranks or is isolated, and TORCHTESTKIT_ADOPT adds neither.",
}

EVERY_TRAIT = tuple(_ADVICE)
"""A module that could not be imported has these, since it may hold tests of any kind."""


def traits_of(case: Any) -> list[str]:
    """Returns what a test offers the switches. `case` is `None` if the test is not the kit's."""
    if case is None:
        return []
    variant = case.variant
    traits = {
        "any": True,
        "adopted": case.source.is_adopted,
        "compiled": variant.compiled,
        "device": variant.device is not None,
        "dtype": variant.dtype is not None and not case.source.is_adopted,
        "children": case.runs_in_children,
    }
    return [trait for trait, holds in traits.items() if holds]


def notice(settings: Settings, traits: Collection[str]) -> list[str]:
    """Returns the lines that end a run whose tests had these `traits`, if a switch was idle."""
    idle: dict[str, list[str]] = {}
    for switch in SWITCHES:
        name, value = switch.name, getattr(settings, switch.name)
        if name in (*_OTHERS_TOO, *_OF_THE_WHOLE_RUN) or value in (getattr(Settings, name), []):
            continue
        need = _NEEDS.get(name, "any") if "any" in traits else "any"
        # Any test can use `sim` once this switch names it, and all have the CPU.
        if name == "devices" and set(value) <= {"cpu", "sim"}:
            need = "any"
        if need not in traits:
            idle.setdefault(need, []).append(f"{switch.variables[0]}={as_text(value)}")
    return [
        f"torchtestkit: {', '.join(switches)} reached no test. {_ADVICE[need]}"
        for need, switches in idle.items()
    ]
