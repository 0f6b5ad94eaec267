"""Checks `@requires` against this machine. Each answer says what is needed and what was found."""

from __future__ import annotations

import importlib
from collections.abc import Iterator

import torch
import torch.distributed as dist

from .. import _devices
from .._base.errors import UsageError, suggest
from .._variants.rules import Requires, torch_matches
from .._variants.variant import Variant


def unmet(needs: Requires, variant: Variant) -> Iterator[str]:
    if needs.torch_version is not None and not torch_matches(needs.torch_version):
        yield f"needs torch{needs.torch_version}; found {torch.__version__}"
    for module in needs.modules:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            # A module that is there but broken is an error, not a reason to skip.
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            yield f"needs the module {module}; found none"
    for backend in needs.backends:
        yield from missing_backend(backend)
    if variant.device != "cpu" and (needs.device_count or needs.capability):
        yield from _unmet_by_accelerator(needs, variant)
    device = _devices.KNOWN[variant.device or "cpu"]
    for dtype in needs.dtypes:
        if not device.supports(dtype):
            yield f"needs {dtype}; this {device.type} device does not support it"
    if needs.memory is not None:
        free = device.free_memory()
        if free is None or free < needs.memory:
            found = "cannot measure it here" if free is None else f"found {_size(free)} free"
            yield f"needs {_size(needs.memory)} of {device.type} memory; {found}"


def missing_backend(backend: str) -> Iterator[str]:
    if not dist.is_available():
        yield f"needs the {backend} backend; this torch was built without torch.distributed"
        return
    known = [name for name in dist.Backend.backend_list if name != dist.Backend.UNDEFINED]
    for entry in backend.lower().split(","):  # As in "cpu:gloo,cuda:nccl".
        name = entry.rpartition(":")[2]
        if name not in known:
            raise UsageError(f'"{name}" names no collective backend. {suggest(name, known)}')
        if not dist.is_backend_available(name):
            yield f"needs the {name} backend; this torch was built without it"


def _unmet_by_accelerator(needs: Requires, variant: Variant) -> Iterator[str]:
    """Checks device count and capability. A test with no device uses the run's accelerator."""
    kind = variant.device or next((name for name in _devices.selected() if name != "cpu"), None)
    if kind is None:
        yield "needs an accelerator; found none"
        return
    device = _devices.KNOWN[kind]
    if needs.device_count is not None and device.count() < needs.device_count:
        yield f"needs {needs.device_count} {kind} devices; found {device.count()}"
    if needs.capability is not None:
        found = device.capability()
        if found is None or found < needs.capability:
            yield f"needs compute capability {needs.capability}; found {found or 'none'} on {kind}"


def _size(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
