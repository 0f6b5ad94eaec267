"""The kernel of nearly every operator: check as CUDA would, then compute on the host."""

from __future__ import annotations

import functools
from typing import Any

import torch

from . import asserts, context, dispatcher, generators, placement
from .crossing import Crossing
from .dispatcher import Operator, untraced

_READ_BY_HOST = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


@untraced
def run_on_host(operator: Operator, /, *args: Any, **kwargs: Any) -> Any:
    # The test's modes have seen this call already, and are not meant for what is done inside it.
    with dispatcher.without_function_modes(), dispatcher.without_autocast():
        return _kernel_of(operator)(args, kwargs)


class _Kernel:
    def __init__(self, operator: Operator) -> None:
        schema = operator._schema
        if not dispatcher.can_run(operator.name(), "CPU"):
            raise context.Unsupported(f"{operator}, which has no CPU kernel")
        self.operator = operator
        self.name = schema.name.partition("::")[2]
        self.is_custom = operator.namespace != "aten"
        self.names = [argument.name for argument in schema.arguments]
        self.written = [a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write]
        self.required_tensors = [a.name for a in schema.arguments if str(a.type) == "Tensor"]
        self.returns_several = len(schema.returns) > 1
        self.is_random = (
            "generator" in self.names or torch.Tag.nondeterministic_seeded in operator.tags
        )
        # Indexing has that tag for the sake of masks alone.
        self.waits = bool(_READ_BY_HOST.intersection(operator.tags)) and self.name != "index"

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        context.launch()
        if self.waits:
            context.wait()
        crossing = Crossing()
        given = dict(zip(self.names, args, strict=False), **kwargs)
        arguments = {name: crossing.to_host(name, value) for name, value in given.items()}
        if self.is_custom:
            index = placement.first_device(crossing.seen)
        else:
            index = placement.common_device(self.name, crossing.seen, self.written)
        try:
            result = self._compute(arguments, index)
        finally:
            for name in self.written:
                crossing.write_back(arguments.get(name))
        result = crossing.to_device(result, index)
        return tuple(result) if self.returns_several else result

    def _compute(self, arguments: dict[str, Any], index: int) -> Any:
        call = self.operator
        # A number that torch had wrapped as a tensor arrives bare, and fits another overload.
        if any(isinstance(arguments.get(n), int | float | complex) for n in self.required_tensors):
            call = call.overloadpacket
        try:
            if not self.is_random:
                return call(**arguments)
            with generators.drawing(arguments, index, takes_one="generator" in self.names):
                return call(**arguments)
        except (IndexError, RuntimeError) as error:
            if not self.is_custom and asserts.is_device_side(self.name, error):
                return asserts.trip(self.operator, error, arguments)
            context.wait()  # After an assert, this error may come from meaningless values.
            raise


_kernel_of = functools.cache(_Kernel)
