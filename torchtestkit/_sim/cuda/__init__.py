"""Makes the simulator answer to "cuda".

torch's slot for outside backends takes that name, so torch's own C++ reads "cuda" as the slot and
prints the slot as "cuda". No C++ takes a path that is meant for CUDA, so none calls the driver.
What is left to replace is `torch.cuda`, and the few attributes that name CUDA's own slot.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.utils.backend_registration import _DummyPrivateUse1Hook

from ..._base.errors import UsageError
from .. import context
from ..guard import Guard
from . import attributes, autocast_state, data_parallel, functions, limits

_C: Any = torch._C


def take_the_name() -> None:
    # torch keeps the name "cuda" for its own slot, but reads a slot's name in lower case.
    _C._rename_privateuse1_backend("CUDA")
    if torch.device("cuda:0") != context.DEVICES[0]:
        raise UsageError(
            f'TORCHTESTKIT_SIMULATE needs a torch that lets a backend be named "cuda", which '
            f"{torch.__version__} does not. Upgrade torch, or use TORCHTESTKIT_DEVICES=sim."
        )
    _C._acc.register_python_privateuseone_hook(_DummyPrivateUse1Hook())
    _C._acc.register_python_privateuseone_device_guard(Guard())


def install() -> None:
    for part in (functions, attributes, autocast_state, data_parallel, limits):
        part.install()
