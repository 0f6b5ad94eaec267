"""Says why sim cannot be installed in this process, before anything in torch is changed."""

from __future__ import annotations

import pkgutil
import re

import torch

from .._base.errors import UsageError

_HIDDEN_BY = {
    "cuda": f'{"HIP" if torch.version.hip else "CUDA"}_VISIBLE_DEVICES=""',
    "xpu": 'ONEAPI_DEVICE_SELECTOR="!*:gpu"',
    "mps": None,
}

# sim cannot do without these private names of torch.
NEEDED = (
    "torch.utils.backend_registration:_setup_privateuseone_for_python_backend",
    "torch:_TorchCompileInductorWrapper",
    "torch.autograd:_engine_run_backward",
    "torch.library:_impls",
    "torch.library:get_kernel",
    "unittest.case:_Outcome.testPartExecutor",
    "torch._C:DisableTorchFunction",
    "torch._C:_ExcludeDispatchKeyGuard",
    "torch._C:_acc.DeviceGuard",
    "torch._C:_accelerator_synchronizeDevice",
    "torch._C:_autograd._get_sequence_nr",
    "torch._C:_current_autograd_node",
    "torch._C:_has_storage",
    "torch._C:_storage_Use_Count",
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


def check_installable(name: str) -> None:
    """Raises unless the simulator can answer to `name`, which is "sim" or "cuda"."""
    if (reason := _obstacle(name)) is not None:
        asks = "DEVICES asks for sim" if name == "sim" else "SIMULATE asks for a simulated GPU"
        raise UsageError(f"TORCHTESTKIT_{asks}, which cannot be installed: {reason}.")


def _obstacle(name: str) -> str | None:
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < (2, 10):
        return f"it needs torch 2.10 or later, for backends in Python; found {torch.__version__}"
    for needed in NEEDED:
        try:
            pkgutil.resolve_name(needed)
        except (ImportError, AttributeError):
            return f"it needs {needed.replace(':', '.')}, which torch {torch.__version__} lacks"
    if (owner := torch._C._get_privateuse1_backend_name()) == "cuda":
        return "TORCHTESTKIT_SIMULATE has given the simulator the name cuda. Select cuda instead"
    if owner != "privateuseone":
        return f"torch has room for one outside backend, and {owner} has taken it"
    for real, variable in _HIDDEN_BY.items():
        if getattr(torch, real).device_count():
            hide = f", or hide it with {variable}" if variable else ", which cannot be hidden"
            return (
                f"this machine has a real GPU, and {'sim' if name == 'sim' else 'the simulator'} "
                f"would displace {real}. Test on {real} itself{hide}"
            )
    return None
