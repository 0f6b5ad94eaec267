"""A simulated accelerator: it computes the CPU's results, and is as strict as CUDA about the rest.

A sim tensor is a plain `torch.Tensor` on torch's slot for outside backends, whose storage points
at host memory. Each operator runs its CPU kernel on aliases of that memory.
"""

from __future__ import annotations

from .._devices.vendors import register_device
from .probe import check_installable


def register() -> None:
    """Installing changes torch for good, so this runs only where a switch names the device."""
    check_installable()
    from .context import COMPILE_BACKEND, TYPE
    from .install import install

    install()
    register_device(TYPE, backend="gloo", compile_backend=COMPILE_BACKEND)
