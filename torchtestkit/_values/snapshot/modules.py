"""Writes out a module's structure: its settings, parameters, buffers and children."""

from __future__ import annotations

import re

import torch

from ..outlines import outline
from .text import indented, without_addresses

_DEVICE = re.compile(r"\bdevice=(?:device\([^)]*\)|['\"]?\w+(?::\d+)?['\"]?)")


def module_text(module: torch.nn.Module) -> str:
    """Returns one line for the module, and an indented one for each of its members."""
    return _text(module, "", {}, parent_trains=True)


def heading(module: torch.nn.Module) -> str:
    """Returns the module's class and settings, without any device or address among them."""
    settings = _DEVICE.sub("device=device", without_addresses(module.extra_repr()))
    return f"{type(module).__name__}({' '.join(settings.split())})"


def _text(module: torch.nn.Module, path: str, seen: dict[int, str], parent_trains: bool) -> str:
    """Writes one module. `seen` has the path where each member first came up, to show sharing."""
    seen[id(module)] = path.removesuffix(".") or "the whole"
    mode = "" if module.training == parent_trains else " train" if module.training else " eval"
    members: list[tuple[str, torch.Tensor | torch.nn.Module]] = [
        *module.named_parameters(recurse=False, remove_duplicate=False),
        *module.named_buffers(recurse=False, remove_duplicate=False),
        # `named_children` would leave out the second use of a child.
        *((name, child) for name, child in module._modules.items() if child is not None),
    ]
    lines = [heading(module) + mode]
    for name, member in members:
        if id(member) in seen:
            text = f"same as {seen[id(member)]}"
        elif isinstance(member, torch.nn.Module):
            text = _text(member, f"{path}{name}.", seen, module.training)
        else:
            seen[id(member)] = path + name
            text = outline(member) + _role(member)
        lines.append(indented(f"{name}: {text}"))
    return "\n".join(lines)


def _role(tensor: torch.Tensor) -> str:
    if not isinstance(tensor, torch.nn.Parameter):
        return " buffer"
    return "" if tensor.requires_grad else " frozen"
