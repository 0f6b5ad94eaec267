"""Compares a module that is spread over ranks with the same module in one process.

Every rank runs the plain module on the whole batch, and the wrapped one on its slice. The loss is
a random weighted sum of the outputs, scaled so that averaging the ranks' gradients, as DDP and FSDP
do, gives the gradient of the whole batch.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from ..._base.errors import UsageError
from ..._numerics.noise import Nudge, beyond_noise, coarsest
from ..._values.compare import Options
from ..._values.compare.mismatch import Mismatch
from ..._values.copies import map_tensors
from ..._values.walk import tensors_in
from ..results import Result, inexact_of, says_something
from ..sample import Sample
from . import running
from .building import bookmark, named_tensors, trainable, wake
from .running import GRADIENT
from .spread import Spread, counterparts

_WHO = "assertMatchesOneProcess"
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


class OneProcess:
    """One call of the assertion, on one rank. Every rank makes the same collectives."""

    def __init__(self, module: nn.Module, sample: Sample, batch_dim: int) -> None:
        self._plain, self._sample, self._batch_dim = copy.deepcopy(module), sample, batch_dim
        wake(self._plain)
        running.stop_dropout(self._plain)
        self._varied = running.inputs_to_vary(sample, lambda path: self._outputs([path]))
        if self._is_random():
            self._plain.eval()
        running.allow_backward(self._plain)

    def differences(
        self,
        wrap: Callable[[Any], Any],
        split_batch: bool | None,
        after_backward: Callable[[Any], object] | None,
        options: Options,
    ) -> list[Mismatch]:
        """Returns how this rank's outputs, and then its gradients, differ from one process's."""
        inner = copy.deepcopy(self._plain)
        wrapped = inner if (returned := wrap(inner)) is None else returned
        if not callable(wrapped):
            raise UsageError(f"{_WHO} got {type(wrapped).__name__} from wrap. Return the module.")
        holder = wrapped if isinstance(wrapped, nn.Module) else inner
        self._match_modes(holder, inner)
        parameters = counterparts(trainable(self._plain), dict(holder.named_parameters()))
        if missing := [name for name in trainable(self._plain) if name not in parameters]:
            raise UsageError(
                f"{_WHO} cannot find the parameter {missing[0]} in what wrap gave. A wrapper may "
                "add to a parameter's name, as DDP adds `module.`, but must keep the rest of it."
            )
        spread = Spread.of(holder, parameters, trainable(self._plain), split_batch)
        whole = self._outputs()
        if not says_something(whole):
            raise UsageError(f"{_WHO} got only None, NaN or empty tensors from the module.")

        sample, inputs = running.tracking(self._sample, self._varied)
        sample = self._slice_of(sample, spread)
        outputs = running.outputs_of(wrapped(*sample.args, **sample.kwargs))
        actual, weights = running.kept(outputs), {}
        for path, weight in running.weights_for(whole, _WHO).items():
            if isinstance(y := outputs.get(path), torch.Tensor):
                weights[path], actual[path] = spread.weigh(weight, y, self._batch_dim)
        shares = {path: y.shape for path, y in actual.items() if isinstance(y, torch.Tensor)}
        running.backward(outputs, weights)
        if after_backward is not None:
            after_backward(wrapped)
        found = {
            k: spread.whole_gradient(x, trainable(self._plain)[k]) for k, x in parameters.items()
        }
        found |= {name: spread.input_gradient(leaf) for name, leaf in inputs.items()}
        actual |= running.gradients_by_path(found, trainable(self._plain) | inputs)

        def expected(nudge: Nudge | None) -> Result:
            result = self._result(nudge)
            own = {
                k: spread.share(result[k], shares[k], self._batch_dim)
                for k in shares.keys() & whole
            }
            return result | own

        dtypes = [y.dtype for y in inexact_of(outputs).values()]
        precision = coarsest(*dtypes, *(x.dtype for x in self._plain.parameters()))
        gradients = [path for path in actual if path.startswith(GRADIENT)]
        return beyond_noise(actual, expected(None), expected, precision, options, alike=gradients)

    def _match_modes(self, holder: nn.Module, inner: nn.Module) -> None:
        """torch's batch norm sees only its own rank's slice, so it must use its running statistics.

        A wrapper that puts another class in its place, such as SyncBatchNorm, is tried in training.
        """
        own = dict(self._plain.named_modules())
        pairs = counterparts(own, dict(holder.named_modules()))
        if inner in holder.modules():  # The outermost module has no name to be found by.
            pairs[""] = inner
        for name, theirs in pairs.items():
            if type(theirs) in _BATCH_NORMS:
                own[name].eval()
                theirs.eval()

    def _slice_of(self, sample: Sample, spread: Spread) -> Sample:
        dim, tensors = self._batch_dim, list(tensors_in(sample).values())
        if spread.slices == 1:
            return sample
        size = tensors[0].size(dim) if tensors and tensors[0].dim() > dim else 0
        if not size or size % spread.slices:
            raise UsageError(
                f"{_WHO} cannot cut a batch of {size} along dimension {dim} into {spread.slices} "
                "equal slices. Pass the whole batch, in a size that divides, or split_batch=False."
            )

        def cut(tensor: torch.Tensor) -> torch.Tensor:
            is_batched = tensor.dim() > dim and tensor.size(dim) == size
            return tensor.chunk(spread.slices, dim)[spread.slice] if is_batched else tensor

        return map_tensors(cut, sample)  # type: ignore[no-any-return]

    def _result(self, nudge: Nudge | None) -> Result:
        """Returns one process's outputs and gradients."""
        module = copy.deepcopy(self._plain)
        sample, inputs = running.tracking(running.nudged(self._sample, nudge), self._varied)
        running.nudge_all(named_tensors(module), nudge)
        outputs = running.outputs_of(module(*sample.args, **sample.kwargs))
        result, tensors = running.kept(outputs), trainable(module) | inputs
        found = running.folded_gradients(outputs, running.weights_for(outputs, _WHO), tensors)
        return result | running.gradients_by_path(found, tensors)

    def _outputs(self, varied: Sequence[str] = ()) -> Result:
        rewind, sample = bookmark(self._plain), running.tracking(self._sample, varied)[0]
        try:
            with torch.set_grad_enabled(bool(varied)):
                return running.kept(running.outputs_of(self._plain(*sample.args, **sample.kwargs)))
        finally:
            rewind()

    def _is_random(self) -> bool:
        """Says whether a call draws random numbers, of which a slice would get other ones."""
        before = _generator_states(self._plain)
        self._outputs()
        return not all(map(torch.equal, before, _generator_states(self._plain)))


def _generator_states(module: nn.Module) -> list[torch.Tensor]:
    devices = {parameter.device for parameter in module.parameters() if not parameter.is_cpu}
    on_devices = [torch.get_device_module(device).get_rng_state(device) for device in devices]
    return [torch.get_rng_state(), *on_devices]
