"""Says why sim cannot be installed in this process, before anything in torch is changed."""

from __future__ import annotations

import pkgutil

import torch

from .._base.errors import UsageError
from .._devices.registry import ACCELERATORS
from .._variants.rules import torch_matches

# sim cannot do without these private names of torch.
NEEDED = (
    "torch.utils.backend_registration:_setup_privateuseone_for_python_backend",
    "torch:_TorchCompileInductorWrapper",
    "torch.autograd:_engine_run_backward",
    "torch._C:DisableTorchFunction",
    "torch._C:_ExcludeDispatchKeyGuard",
    "torch._C:_acc.DeviceGuard",
    "torch._C:_accelerator_synchronizeDevice",
    "torch._C:_construct_storage_from_data_pointer",
    "torch._C:_dispatch_get_all_op_names",
    "torch._C:_dispatch_has_computed_kernel_for_dispatch_key",
    "torch._C:_dispatch_has_kernel_for_dispatch_key",
    "torch._C:_dynamo.eval_frame.set_code_exec_strategy",
    "torch._C:_from_dlpack",
    "torch._C:_get_privateuse1_backend_name",
    "torch._C:_is_any_autocast_enabled",
    "torch._C:_set_conj",
    "torch._C:_set_neg",
    "torch._C:_should_allow_numbers_as_tensors",
    "torch._C:_to_dlpack",
)


def check_installable() -> None:
    if (reason := _obstacle()) is not None:
        raise UsageError(f"TORCHTESTKIT_DEVICES asks for sim, which cannot be installed: {reason}.")


def _obstacle() -> str | None:
    if not torch_matches(">=2.10"):
        return f"it needs torch 2.10 or later, for backends in Python; found {torch.__version__}"
    for name in NEEDED:
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            return f"it needs {name.replace(':', '.')}, which torch {torch.__version__} lacks"
    if (owner := torch._C._get_privateuse1_backend_name()) != "privateuseone":
        return f"torch has room for one outside backend, and {owner} has taken it"
    for device in ACCELERATORS:
        if device.count():
            return (
                f"torch has one accelerator per process, and sim would displace {device.type}. "
                f"Test on {device.type} itself"
            )
    return None
