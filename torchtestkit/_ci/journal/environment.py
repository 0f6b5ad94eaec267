"""Describes the environment of a run: Python, the torch build, the devices and the switches."""

from __future__ import annotations

import importlib.util
import platform
import re
import runpy
import sys
from pathlib import Path
from typing import Any

from ... import _settings
from ..._base.errors import UsageError
from ..._settings.table import DrawnSeed

Environment = dict[str, str]


def describe(*, with_devices: bool) -> Environment:
    """Describes this environment. Only `with_devices` imports torch; no device is initialised."""
    build = _torch_build()
    found = {
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "torch": build.get("__version__") or "none",
        "channel": channel(build.get("__version__") or ""),
        "cuda": build.get("cuda") or (build.get("hip") and f"ROCm {build['hip']}") or "none",
    }
    with _settings.previewed():
        if _settings.current().simulate == "cuda":
            found |= {"cuda": "simulated", "simulated": "cuda"}
    return found | (_from_torch() if with_devices and build else {})


def switches() -> Environment:
    """Returns the switches that are not at their default, wherever they were set."""
    settings, default = _settings.current(), _settings.Settings()
    return {
        switch.variables[0]: _settings.as_text(value)
        for switch in _settings.SWITCHES
        if (value := getattr(settings, switch.name)) != getattr(default, switch.name)
    }


def channel(version: str) -> str:
    if re.search(r"\+git|a0\b", version):
        return "source"
    return "nightly" if ".dev" in version else "stable" if version else "none"


def mismatch(expected: str, found: Environment) -> str | None:
    """Says how the torch in `found` differs from `expected`, or returns `None` if it matches.

    `expected` is a channel, a release such as `2.13`, or a specifier such as `>=2.9`.
    """
    from packaging.specifiers import InvalidSpecifier, SpecifierSet
    from packaging.version import Version

    wanted = "nightly" if expected == "pre" else expected
    if wanted in ("stable", "nightly", "source"):
        matches = found["channel"] == wanted
    else:
        is_release = re.fullmatch(r"\d+(\.\d+)*", wanted) is not None
        try:
            specifier = SpecifierSet(f"=={wanted}.*" if is_release else wanted or "?")
        except InvalidSpecifier:
            raise UsageError(
                f"--expect {expected} is not stable, nightly, source, a release such as 2.13, or "
                "a range such as >=2.9."
            ) from None
        # A job that names a release means the release, and not a nightly on the way to it.
        is_possible = found["channel"] == "stable" if is_release else found["torch"] != "none"
        matches = is_possible and Version(found["torch"]).base_version in specifier
    return (
        None
        if matches
        else f"Expected torch {expected}; found {found['torch']} ({found['channel']})."
    )


def lines(found: Environment) -> list[str]:
    names = {"cuda": "CUDA", "nccl": "NCCL", "devices": "devices"}
    parts = [f"Python {found['python']} on {found['platform']}"]
    parts += [f"torch {found['torch']} ({found['channel']})"]
    parts += [f"{name}: {found[key]}" for key, name in names.items() if key in found]
    shown = switches()
    if isinstance(_settings.current().seed, DrawnSeed):  # The tests will draw their own.
        shown["TORCHTESTKIT_SEED"] = "random"
    active = " ".join(f"{name}={value}" for name, value in shown.items())
    return [*parts, f"switches: {active or 'none'}"]


def hardware() -> list[str]:
    """Returns a line with the name of each GPU. Unlike `describe`, this initialises CUDA."""
    import torch

    try:
        count = torch.cuda.device_count()
        return [f"cuda:{index}: {torch.cuda.get_device_name(index)}" for index in range(count)]
    except Exception as error:  # A driver that is too old can count GPUs, and no more.
        return [f"cuda cannot be used: {error}"]


def _torch_build() -> dict[str, Any]:
    if (loaded := sys.modules.get("torch.version")) is not None:
        return vars(loaded)
    spec = importlib.util.find_spec("torch")
    file = Path(spec.origin).with_name("version.py") if spec and spec.origin else None
    return runpy.run_path(str(file)) if file and file.exists() else {}


def _from_torch() -> Environment:
    import torch

    from ... import _devices

    has_nccl = torch.distributed.is_available() and torch.distributed.is_nccl_available()
    try:
        present = _devices.present_accelerators()
        counts = [
            f"{device.count()} {device.type}{' (simulated)' * device.is_simulated}"
            for device in present
        ]
    except UsageError:  # Each test module that needs the plugin reports the error.
        present, counts = (), ["a plugin that cannot be loaded"]
    # Every reader keeps runs with different environments apart, so no reader can let a result
    # from a simulated device replace one from real hardware.
    simulated = ", ".join(device.type for device in present if device.is_simulated)
    nccl = ".".join(map(str, torch.cuda.nccl.version())) if has_nccl else "none"
    return {
        "nccl": "simulated" if simulated == "cuda" else nccl,
        "devices": ", ".join(["cpu", *counts]),
    } | ({"simulated": simulated} if simulated else {})
