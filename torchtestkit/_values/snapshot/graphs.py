"""Writes out an FX graph under names of the kit's own, since a tracer's change between releases."""

from __future__ import annotations

import itertools
import operator
import re
from collections import Counter, defaultdict
from typing import Any

import torch
from torch import fx

from ..outlines import outline, short_name
from .modules import heading
from .tensors import tensor_text
from .text import indented, without_addresses

_SYMBOL = re.compile(r"\b(?:s|u|zf|zuf)\d+\b")
_MARK = "\0"
_DEVICE = re.compile(r"(?:cpu|cuda|xpu|mps|meta|sim)(?::\d+)?")
_DYNAMO_PATH = re.compile(r"^[LGl]_(?:self_)?|(?<![a-z])(?:modules|parameters|buffers)_|_$")
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

# Tracers add these on some devices, or in some releases.
_BOOKKEEPING = ("_guards_fn", "aten._assert_tensor_metadata.default")
_DEFAULTS = {"pin_memory": False, "layout": torch.strided, "_stacklevel": 3}

# Where a function is looked for, to call it what a user would.
_NAMESPACES = {
    "operator": operator,
    "torch": torch,
    "F": torch.nn.functional,
    "torch.linalg": torch.linalg,
    "torch.fft": torch.fft,
    "torch.special": torch.special,
}


def graph_text(graph: fx.Graph) -> str:
    """Returns one line for each node. Symbols are numbered anew, since dynamo's go by a hash."""
    text = _Writer(graph).text()
    taken = set(re.findall(r"(?m)^ *(s\d+)\b", text))  # The user's own names, such as an `s1`.
    free = (name for n in itertools.count() if (name := f"s{n}") not in taken)
    symbols: defaultdict[str, str] = defaultdict(lambda: next(free))
    return re.sub(f"{_MARK}({_SYMBOL.pattern})", lambda found: symbols[found[1]], text)


def _marked(text: str) -> str:
    """Marks the symbols in a text that the tracer wrote, to tell them from names of the user's."""
    return _SYMBOL.sub(lambda found: _MARK + found[0], text)


class _Writer:
    def __init__(self, graph: fx.Graph) -> None:
        self._graph = graph
        self._names: dict[fx.Node, str] = {}
        self._uses: Counter[str] = Counter()

    def text(self) -> str:
        nodes = [node for node in self._graph.nodes if str(node.target) not in _BOOKKEEPING]
        return "\n".join(map(self._line, nodes))

    def _line(self, node: fx.Node) -> str:
        if node.op == "output":
            returned = node.args[0]
            is_wrapped = isinstance(returned, tuple | list) and len(returned) == 1
            return f"return {self._argument(returned[0] if is_wrapped else returned)}"  # type: ignore[index]
        example = node.meta.get("example_value", node.meta.get("val"))
        if node.op == "placeholder":
            stem, source = _input_name(str(node.target)), "input"
            if isinstance(example, _SYMBOLIC) and stem == node.target:
                stem = _marked(stem)
        elif node.op == "get_attr":
            stem, source = self._attribute(str(node.target))
        else:
            stem, source = self._call(node)
        kind = _marked(_kind(example))
        return f"{self._name(node, stem)}{kind and f': {kind}'} = {source}"

    def _name(self, node: fx.Node, stem: str) -> str:
        name = stem
        while name in self._names.values():
            self._uses[stem] += 1
            name = f"{stem}_{self._uses[stem]}"
        return self._names.setdefault(node, name)

    def _attribute(self, target: str) -> tuple[str, str]:
        value = self._member(target)
        if isinstance(value, fx.GraphModule):
            return "subgraph", f"graph\n{indented(_Writer(value.graph).text())}"
        if isinstance(value, torch.Tensor) and target.startswith("_tensor_constant"):
            return "constant", tensor_text(value, digits=None)
        return target.replace(".", "_"), f"self.{target}"

    def _call(self, node: fx.Node) -> tuple[str, str]:
        arguments = list(map(self._argument, node.args)) + [
            f"{key}={self._argument(value)}"
            for key, value in sorted(node.kwargs.items())
            if key not in _DEFAULTS or value is not _DEFAULTS[key]
        ]
        target, remark = str(node.target), ""
        if "assert" in target:  # The message of a check on sizes names their symbols.
            arguments = [_marked(text) if text[0] in "'\"" else text for text in arguments]
        if node.op == "call_method":
            stem, callee = target, f"{arguments.pop(0)}.{target}"
        elif node.op == "call_module":
            stem, callee, module = target.replace(".", "_"), f"self.{target}", self._member(target)
            stem = f"self_{stem}" if stem[0].isdigit() else stem
            remark = f"  # {heading(module)}" if module is not None else ""
            if isinstance(module, fx.GraphModule):
                remark = f"\n{indented(_Writer(module.graph).text())}"
        else:
            callee = _function_name(node.target)
            stem = getattr(node.target, "__name__", "call").partition(".")[0]
        return stem.strip("_<>"), f"{callee}({', '.join(arguments)}){remark}"

    def _member(self, target: str) -> Any:
        owner = self._graph.owning_module
        return None if owner is None else operator.attrgetter(target)(owner)

    def _argument(self, value: Any) -> str:
        if isinstance(value, fx.Node):
            return self._names[value]
        if isinstance(value, torch.device) or (isinstance(value, str) and _DEVICE.fullmatch(value)):
            return "device"
        if isinstance(value, _SYMBOLIC):
            return _marked(repr(value))
        if isinstance(value, torch.dtype):
            return short_name(value)
        if isinstance(value, torch.Tensor):
            return tensor_text(value, digits=None)
        if isinstance(value, tuple | list):  # Kept apart: `x[0, 1]` is not `x[[0, 1]]`.
            items = ", ".join(map(self._argument, value))
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{k!r}: {self._argument(v)}' for k, v in value.items())}}}"
        if isinstance(value, slice):
            return f"slice({', '.join(map(self._argument, (value.start, value.stop, value.step)))})"
        return _function_name(value) if callable(value) else without_addresses(repr(value))


def _input_name(target: str) -> str:
    """Keeps an input's name. Dynamo orders inputs by use, so `a - b` would read as `b - a` does."""
    is_dynamos = target.startswith(("L_", "G_", "l_")) and "_" in target[2:]
    return _DYNAMO_PATH.sub("", target).lstrip("_") if is_dynamos else target


def _function_name(function: Any) -> str:
    name, module = getattr(function, "__name__", None), getattr(function, "__module__", None) or ""
    if name is None:
        return without_addresses(repr(function))
    if module.startswith(("torch._ops", "torch.ops")):
        return str(function)
    for prefix, namespace in _NAMESPACES.items():
        # `torch.linalg.norm` calls itself `linalg_norm`.
        for spelling in (name, name.partition("_")[2]):
            if vars(namespace).get(spelling) is function:
                return f"{prefix}.{spelling}"
    # The module is left out: torch's private ones move, and a test's own depends on the runner.
    owner = getattr(function, "__self__", None)  # As of an `autograd.Function`'s `apply`.
    return f"{owner.__name__}.{name}" if isinstance(owner, type) else str(name)


def _kind(value: object) -> str:
    if isinstance(value, torch.Tensor):
        return outline(value)
    if isinstance(value, tuple | list) and value and all(kinds := list(map(_kind, value))):
        return f"({', '.join(kinds)})"
    return type(value).__name__ if isinstance(value, _SYMBOLIC) else ""
