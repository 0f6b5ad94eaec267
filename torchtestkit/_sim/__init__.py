"""Simulates an accelerator that computes the CPU's results, and is otherwise as strict as CUDA.

A sim tensor is a plain `torch.Tensor` on torch's slot for outside backends, whose storage points
at host memory. Each operator runs its CPU kernel on aliases of that memory.
"""

from __future__ import annotations

from .._devices import KNOWN
from .._devices.vendors import register_device
from .probe import check_installable


def register() -> None:
    """Installs and registers sim. That changes torch for good, so a switch must name sim."""
    check_installable()
    from .context import COMPILE_BACKEND, TYPE
    from .install import install

    install()
    register_device(TYPE, backend="gloo", compile_backend=COMPILE_BACKEND)
    KNOWN[TYPE].is_simulated = True
