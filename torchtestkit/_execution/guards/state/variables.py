"""Tracks the settings that torch keeps in the variables of ordinary Python modules."""

from __future__ import annotations

import operator
import sys
from typing import Any

import torch

from .changes import UNKNOWN
from .tracking import Policy, everything, track, track_variable

# For each module: what a failure calls a variable, after the module's name, and its real name.
VARIABLES = {
    "torch.__future__": {
        "get_swap_module_params_on_conversion()": "_swap_module_params_on_conversion",
        "get_overwrite_module_params_on_conversion()": "_overwrite_module_params_on_conversion",
    },
    "torch.backends.mha": {"get_fastpath_enabled()": "_is_fastpath_enabled"},
    "torch.hub": {"get_dir()": "_hub_dir"},
    "torch.multiprocessing": {"get_sharing_strategy()": "_sharing_strategy"},
    "torch.nn.attention": {"WARN_FOR_UNFUSED_KERNELS": "WARN_FOR_UNFUSED_KERNELS"},
    "torch.utils.checkpoint": {
        "set_checkpoint_debug_enabled": "_checkpoint_debug_enabled",
        "set_checkpoint_early_stop": "_enable_checkpoint_early_stop",
    },
}
_EINSUM, _EINSUM_SETTINGS = "torch.backends.opt_einsum", ("enabled", "strategy")
_ATTRIBUTES = Policy(label="{name}.{key}")


def register() -> None:
    for module, variables in VARIABLES.items():
        for name, variable in variables.items():
            track_variable(f"{module}.{name}", module, variable)
    for variable, value in vars(torch.fx.config).items():
        if isinstance(value, bool):
            track_variable(f"torch.fx.config.{variable}", "torch.fx.config", variable)
    track_variable(
        "torch.serialization.get_safe_globals()",
        "torch._weights_only_unpickler",
        "_marked_safe_globals_set",  # Torch replaces this set, and never changes it in place.
    )
    printing = vars(torch._tensor_str.PRINT_OPTS)
    track("torch.set_printoptions", printing.copy, printing.update, _ATTRIBUTES)
    _hooks()
    _logs()
    _backends()


def _hooks() -> None:
    """Tracks the hooks that apply to every `nn.Module` or to every optimizer."""
    # Torch also keeps notes about the hooks, and leaves some behind when a hook is removed.
    notes = Policy(excuse=everything)
    tables: dict[bool, dict[str, dict[Any, Any]]] = {True: {}, False: {}}
    for module in ("torch.nn.modules.module", "torch.optim.optimizer"):
        for variable, value in vars(sys.modules[module]).items():
            if variable.startswith("_global_"):
                if isinstance(value, dict):
                    tables[variable.endswith("_hooks")][f"{module}.{variable}"] = value
                else:
                    track_variable(f"{module}.{variable}", module, variable, notes)
    _track_tables("the global hooks", tables[True], Policy(label="{key[0]}[{key[1]!r}]"))
    _track_tables("the notes on global hooks", tables[False], notes)


def _track_tables(name: str, tables: dict[str, dict[Any, Any]], policy: Policy) -> None:
    """Tracks many dicts as one, which costs next to nothing while they are all empty."""
    dicts, nothing = tuple(tables.values()), dict[tuple[str, Any], Any]()

    def read() -> dict[tuple[str, Any], Any]:
        if not any(dicts):
            return nothing
        return {(table, key): hook for table in tables for key, hook in tables[table].items()}

    def refill(wanted: dict[tuple[str, Any], Any]) -> None:
        for entries in dicts:  # Hooks' handles refer to these very dicts.
            entries.clear()
        for (table, key), hook in wanted.items():
            tables[table][key] = hook

    track(name, read, refill, policy)


def _logs() -> None:
    logs: Any = sys.modules["torch._logging._internal"]

    def read() -> tuple[dict[str, int], set[str]]:
        return logs.log_state.log_qname_to_level.copy(), logs.log_state.artifact_names.copy()

    def write(value: tuple[dict[str, int], set[str]]) -> None:
        logs.log_state.log_qname_to_level, logs.log_state.artifact_names = value
        logs._init_logs()

    track("torch._logging.set_logs", read, write)


def _backends() -> None:
    """Tracks the parts of `torch.backends` that are written in Python."""
    # Importing `op_db` freezes the flags. Were that to stay, a later test could no longer set one.
    track_variable(
        "torch.backends.flags_frozen()",
        _inner(torch.backends),
        "__allow_nonbracketed_mutation_flag",
        Policy(outlives_import=False, shown=operator.not_),
    )
    einsum = Policy(shown=_einsum_in_effect, label=_ATTRIBUTES.label)
    track(_EINSUM, _einsum, _set_einsum, einsum)
    if hasattr(registry := sys.modules.get("torch._native.registry"), "_filter_state"):
        for kind in ("dsl_names", "op_symbols", "dispatch_keys"):
            _disabled_overrides(registry, kind)
    _flash_attention()


def _inner(module: Any) -> Any:
    """Returns the real module behind one of the stand-ins that `torch.backends` is made of."""
    return vars(module).get("m", module)


def _einsum() -> object:
    """Returns the two settings as the stand-in has them, and then as the real module does.

    `flags()` writes to the real module. An assignment writes to the stand-in, and hides that.
    """
    if (module := sys.modules.get(_EINSUM)) is None:
        return UNKNOWN
    get = module.__dict__.get
    real = get("m", module)
    return get("enabled", UNKNOWN), get("strategy", UNKNOWN), real.enabled, real.strategy


def _set_einsum(wanted: tuple[Any, ...]) -> None:
    module = sys.modules[_EINSUM]
    for name, assigned, real in zip(_EINSUM_SETTINGS, wanted[:2], wanted[2:], strict=True):
        vars(module).pop(name, None)
        setattr(_inner(module), name, real)
        if assigned is not UNKNOWN:
            setattr(module, name, assigned)


def _einsum_in_effect(value: tuple[Any, ...]) -> dict[str, Any]:
    return {
        name: real if assigned is UNKNOWN else assigned
        for name, assigned, real in zip(_EINSUM_SETTINGS, value[:2], value[2:], strict=True)
    }


def _disabled_overrides(registry: Any, kind: str) -> None:
    """Tracks one of the three lists of what `torch.backends.python_native` has turned off."""
    disabled = getattr(registry._filter_state, f"_{kind}")

    def write(wanted: set[str]) -> None:
        if extra := disabled - wanted:
            registry.reenable_op_overrides(**{f"enable_{kind}": list(extra)})
        if missing := wanted - disabled:
            registry.deregister_op_overrides(**{f"disable_{kind}": list(missing)})

    track(f"the disabled {kind} of torch.backends.python_native", disabled.copy, write)


def _flash_attention() -> None:
    attention = torch.nn.attention
    if hasattr(attention, "restore_flash_attention_impl"):
        name = "torch.nn.attention.current_flash_attention_impl()"
        track(name, attention.current_flash_attention_impl, _set_flash_attention)


def _set_flash_attention(name: str | None) -> None:
    if name is None:
        torch.nn.attention.restore_flash_attention_impl()
    else:
        torch.nn.attention.activate_flash_attention_impl(name)
