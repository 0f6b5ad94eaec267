"""Defines the kernel of nearly every operator: it checks as CUDA would, then runs on the host."""

from __future__ import annotations

import functools
from typing import Any

import torch

from .. import context, dispatcher, findings, generators, memory
from ..dispatcher import Operator, untraced
from ..ordering import host, lanes
from . import asserts, dtypes, picking, placement, waits
from .crossing import Crossing

_TOUCH_NO_DATA = ("resize_", "set_")
_NUMBERS = (int, float, complex)


@untraced
def run_on_host(operator: Operator | str, /, *args: Any, **kwargs: Any) -> Any:
    """Runs `operator` on the host. A name is looked up on first use, as there are over 1,000."""
    # The test's modes have seen this call already, and are not meant for what is done inside it.
    with dispatcher.without_function_modes():
        if not dispatcher.is_any_autocast_on():
            return _kernel_of(operator).run(args, kwargs)
        with dispatcher.without_autocast():
            return _kernel_of(operator).run(args, kwargs)


class _Kernel:
    def __init__(self, given: Operator | str) -> None:
        operator = dispatcher.operator(given) if isinstance(given, str) else given
        schema = operator._schema
        self.operator = operator
        self.name = schema.name.partition("::")[2]
        self.is_custom = operator.namespace != "aten"
        self.names = [argument.name for argument in schema.arguments]
        self.written = {
            a.name: place
            for place, a in enumerate(schema.arguments)
            if a.alias_info and a.alias_info.is_write
        }
        self.refuse_numbers = dispatcher.places_that_refuse_numbers(operator)
        self.returns_several = len(schema.returns) > 1
        self.is_random = (
            "generator" in self.names or torch.Tag.nondeterministic_seeded in operator.tags
        )
        self.waits = waits.rule_for(operator)
        self.waits_first = self.name in ("index", "_index_put_impl_")
        """Indexing waits for its indices, and not for its own work."""
        self.touches_data = self.is_custom or self.name not in _TOUCH_NO_DATA
        self.picks = not self.is_custom and self.name in picking.OPERATORS
        self.bridge = None if self.is_custom else dtypes.bridge_for(self.name)
        self.lacks_kernel = not dispatcher.can_run(operator.name(), "CPU")

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        context.launch()
        if self.is_custom and context.TYPE == "cuda" and (own := _cuda_kernel(self.operator)):
            return own(*args, **kwargs)
        if self.lacks_kernel:
            raise findings.limit(f"{self.operator}, which has no CPU kernel")
        crossing = Crossing()
        values, options = crossing.to_host(args), kwargs
        if kwargs:
            options = dict(zip(kwargs, crossing.to_host(kwargs.values()), strict=True))
        index = context.INDICES.get(crossing.devices.pop()) if len(crossing.devices) == 1 else None
        if index is None:
            index = self._index_for_a_mix(self._by_name(args, kwargs))
        written = [
            values[place] if place < len(values) else options.get(name)
            for name, place in self.written.items()
        ]
        must_wait = self.waits is not None and self.waits(args, kwargs)
        if must_wait and self.waits_first:
            host.wait_for_stream(index)
        if self.picks:
            crossing.narrow(values[0], picking.indices(self.name, values))
        if self.touches_data:
            crossing.order(lanes.current(index).launch(self.name), written)
        if must_wait and not self.waits_first:
            host.wait_for_stream(index)
        try:
            result = self._compute(values, options, index)
            if self.name == "resize_" and not self.is_custom:
                memory.poison(
                    result.untyped_storage(), args[0].untyped_storage().nbytes(), result.dtype
                )
        finally:
            if written:
                crossing.write_back(written)
        result = crossing.to_device(result, index)
        return tuple(result) if self.returns_several else result

    def _by_name(self, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.names, args, strict=False), **kwargs)

    def _index_for_a_mix(self, arguments: dict[str, Any]) -> int:
        if self.is_custom:
            return placement.first_device(arguments)
        return placement.common_device(self.name, arguments, self.written)

    def _compute(self, values: list[Any], options: dict[str, Any], index: int) -> Any:
        call = self.operator
        for place in self.refuse_numbers:
            # A number that torch had wrapped as a tensor arrives bare, and fits another overload.
            if isinstance(values[place], _NUMBERS):
                call, values, options = call.overloadpacket, [], self._by_name(values, options)
                break
        try:
            if self.bridge is not None:
                return self.bridge(call, *values, **options)
            if not self.is_random:
                return call(*values, **options)
            arguments = self._by_name(values, options)
            with generators.drawing(arguments, index, takes_one="generator" in self.names):
                return call(**arguments)
        except (IndexError, RuntimeError) as error:
            if not self.is_custom and asserts.is_device_side(self.name, error):
                return asserts.trip(self.operator, error, self._by_name(values, options))
            context.raise_fault()  # After an assert, this error may come from meaningless values.
            if "DefaultCPUAllocator" in str(error):
                raise torch.OutOfMemoryError(f"{context.label()} out of memory. {error}") from None
            raise


def _cuda_kernel(operator: Operator) -> dispatcher.Kernel | None:
    """Returns a custom operator's CUDA kernel if that is Python, which can run on sim tensors.

    The CPU's kernel must not stand in for a native one, or a test of that kernel would pass.
    """
    name = operator.name()
    if not dispatcher.has_kernel(name, "CUDA"):
        return None
    if not dispatcher.is_written_in_python(name, "CUDA"):
        raise findings.limit(f"CUDA extensions' kernels, such as that of {operator}")
    return functools.partial(dispatcher.registered_kernel(name, "CUDA"), dispatcher.keys("CUDA"))


_kernel_of = functools.cache(_Kernel)
