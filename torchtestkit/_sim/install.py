"""Installs sim's parts into torch, in the order that they need."""

from __future__ import annotations

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from . import (
    accelerator,
    autocast,
    backward,
    compiler,
    context,
    cuda,
    findings,
    generators,
    module,
    operators,
    signals,
    storages,
    streams,
    unittest_hooks,
)
from .guard import Guard

_PARTS = (context, operators, autocast, storages, streams, generators, accelerator, compiler)


def install(name: str) -> None:
    """Makes the simulator answer to `name`, which is "sim" or "cuda"."""
    signals.install()
    # This comes early, because the autograd engine must not see the device when it starts.
    backward.install()
    if name == "cuda":
        cuda.take_the_name()
        unittest_hooks.announce()
    else:
        _setup_privateuseone_for_python_backend(name, module, device_guard=Guard())
    context.TYPE, findings.is_installed, findings.is_cuda = name, True, name == "cuda"
    for part in (*_PARTS, unittest_hooks):
        part.install()
    if name == "cuda":
        cuda.install()
    if torch.distributed.is_available():
        from . import distributed

        distributed.install()
