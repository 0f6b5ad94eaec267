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
    generators,
    module,
    operators,
    signals,
    storages,
)
from .guard import Guard


def install() -> None:
    signals.install()
    # This comes early, because the autograd engine must not see the device when it starts.
    backward.install()
    _setup_privateuseone_for_python_backend(context.TYPE, module, device_guard=Guard())
    for part in (context, operators, autocast, storages, generators, accelerator, compiler):
        part.install()
    if torch.distributed.is_available():
        from . import collectives

        collectives.install()
