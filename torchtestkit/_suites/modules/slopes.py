"""Holds a module's gradients against finite differences, in a few calls whatever its size.

Each tensor moves as a whole, in a random direction. A module may hold kinks, or steps in float32,
which both spoil a difference. So steps of several lengths are tried, and a gradient is wrong only
if they agree with each other far better than with it, in three directions.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from ... import _devices
from ..._numerics.derivatives import Tensors, dot
from ..._numerics.folding import WIDTH, add_unfolded
from ..._numerics.numbers import placed_like, weights_like, widened
from ..._numerics.seeds import generator_for
from ..._values.compare.mismatch import Mismatch
from ..._values.copies import map_tensors
from ..._values.plain import is_plain
from ..._values.walk import tensors_in
from ..results import Result, shown
from ..rules import Findings
from ..sample import Sample
from . import running
from .building import bookmark, cast, in_precision, trainable
from .running import Mode
from .trial import Trial

_RTOL = 1e-4
_MARGIN = 4
_SHOWN = 3


class _Difference(NamedTuple):
    step: float
    slope: float
    bend: float
    """By how much the slope on one side differs from that on the other."""


class Slopes:
    """The weighted sum of a module's outputs, as a function of its parameters and inputs."""

    def __init__(self, trial: Trial, mode: Mode, device: torch.device, dtype: torch.dtype) -> None:
        self._trial, self._module = trial, trial.module().to(device)
        cast(self._module, dtype)
        mode.enter(self._module)
        running.allow_backward(self._module)
        is_moved = device != trial.device
        sample = map_tensors(
            lambda x: in_precision(dtype, x.to(device) if is_moved else x), trial.sample
        )
        self._sample = sample
        self._inputs = {shown(k): x for k, x in tensors_in(sample).items() if k in trial.varied}
        self._rewind = bookmark(self._module)
        self._eps = torch.finfo(dtype).eps
        with torch.no_grad():
            outputs = self._outputs(sample)
        # A masked output has no slope, and must send no gradient back.
        self._weights = {
            path: weight * placed_like(widened(outputs[path]).abs() < 1e30, weight)
            for path, weight in running.weights_for(outputs, trial.builder.seed).items()
        }

    @staticmethod
    def in_highest_precision(trial: Trial, mode: Mode) -> Slopes:
        """Works in float64 if the device and the module can, and else in float32."""
        has_doubles = _devices.KNOWN[trial.device.type].supports(torch.float64)
        with contextlib.suppress(RuntimeError, TypeError, AssertionError):
            device = trial.device if has_doubles else torch.device("cpu")
            return Slopes(trial, mode, device, torch.float64)
        return Slopes(trial, mode, trial.device, torch.float32)

    def settle(self) -> bool:
        """Lets an iteration that the buffers hold converge, as spectral norm's gradient assumes."""
        if not list(self._module.buffers()):
            return False
        with torch.no_grad():
            for _ in range(10 if self._trial.builder.is_large else 1000):
                self._trial.call(self._module, running.tracking(self._sample, [])[0])
        self._rewind = bookmark(self._module)
        return True

    def wrong_gradients(self) -> Findings:
        """Names the last tensors with wrong gradients, since the fault lies just after them."""
        self._tensors, self._gradients = self._differentiate()
        if not (self._tensors and self._weights):
            return None
        self._sizes = {name: _typical_size(tensor) for name, tensor in self._tensors.items()}
        self._centre, size = self._sum()
        self._noise = self._measured_noise(size)
        if not self._noise <= 1e-3 * size:
            return None
        # Where float32 is on the way, a short step would drown in its rounding.
        self._step = 1e-6 if self._noise <= 1e-10 * size else 1e-3
        names, found = list(reversed(self._tensors)), []
        count = min(len(names), 3 if self._trial.builder.is_large else 48)
        for n in range(count):
            found += self._culprit(names[n * len(names) // count : (n + 1) * len(names) // count])
            if len(found) == (1 if self._trial.builder.is_large else _SHOWN):
                break
        return found

    def _differentiate(self) -> tuple[dict[str, torch.Tensor], Tensors]:
        """Returns the tensors to move, inputs first, and the gradients that reach them."""
        sample, inputs = running.tracking(self._sample, self._trial.varied)
        parameters = trainable(self._module)
        with running.TrueEmbeddings():
            outputs = self._outputs(sample)
        gradients = running.folded_gradients(outputs, self._weights, {**inputs, **parameters})
        # A target, or the input of a frozen backbone, may well be cut off from autograd.
        given = tensors_in(self._trial.samples[self._trial.number])
        due = [shown(path) for path, x in given.items() if x.requires_grad]
        if all(parameter.requires_grad for parameter in self._module.parameters()):
            due += [shown(path) for path in list(given)[:1] if parameters or gradients]
        tensors = {k: self._inputs[k] for k in inputs if k in gradients or k in due} | parameters
        tensors = {k: x for k, x in tensors.items() if is_plain(x) and x.numel()}
        for tensor in tensors.values():
            tensor.data = tensor.data.contiguous()
        return tensors, gradients

    def _culprit(self, names: Sequence[str]) -> list[Mismatch]:
        """Checks several tensors at once, and halves them until it has one that is wrong."""
        wrong: list[str] = []
        enough = 1 if self._trial.builder.is_large else 2
        for direction in itertools.count():
            if text := self._disagreement(names, direction):
                wrong.append(text)
            if len(wrong) == 3:
                break
            if direction + 1 - len(wrong) >= enough + bool(wrong):
                return []
        half = len(names) // 2
        found = (self._culprit(names[:half]) or self._culprit(names[half:])) if half else []
        name = f"one of {names[-1]} to {names[0]}" if half else names[0]
        return found or [Mismatch(f"{running.GRADIENT}{name}", wrong[0])]

    def _disagreement(self, names: Sequence[str], direction: int) -> str | None:
        """Says how autograd's slope in one direction differs from the measured one, if it does."""
        vectors = {name: self._direction(name, direction) for name in names}
        known = [(self._gradients[k], vectors[k]) for k in names if k in self._gradients]
        slope = sum(dot(gradient, vector) for gradient, vector in known)
        allowed = _RTOL * math.hypot(*(float((g * v).norm()) for g, v in known))
        measured = []
        for step in (self._step, self._step / 10, self._step * 10, self._step / 100):
            above, below = (self._change(vectors, h) for h in (step, -step))
            each = _Difference(step, (above - below) / (2 * step), abs(above + below) / step)
            if abs(each.slope - slope) <= allowed + _MARGIN * self._noise / max(step, self._step):
                return None
            measured += [each] if math.isfinite(each.slope) else []
        if len(measured) < 2:
            return None
        best, doubt = _most_certain(measured, self._noise)
        if abs(best - slope) <= allowed + _MARGIN * doubt:
            return None
        return (
            f"in a random direction, autograd gives {slope:.6g}, and finite differences {best:.6g}"
        )

    def _direction(self, name: str, number: object) -> torch.Tensor:
        """Returns a direction in the fold. An input's zeros and infinities stay where they are."""
        tensor = self._tensors[name].detach()
        like = widened(tensor if tensor.numel() <= WIDTH else tensor.view(-1)[:WIDTH])
        generator = generator_for(name, number, self._trial.builder.seed)
        direction = weights_like(like, generator) * self._sizes[name]
        if name in self._inputs and tensor.numel() <= WIDTH:
            return direction * (like.isfinite() & (like != 0))
        return direction

    def _measured_noise(self, size: float) -> float:
        """Returns the rounding error of the sum, from steps that are too short to show a curve."""
        names = [name for name in self._tensors if name not in self._inputs] or list(self._tensors)
        noise = 0.0
        for number in range(2 if self._trial.builder.is_large else 4):
            vectors = {name: self._direction(name, ("noise", number)) for name in names}
            noise = max(noise, abs(self._change(vectors, 2e-7) + self._change(vectors, -2e-7)))
        eps = self._eps if noise <= 1e-10 * size else torch.finfo(torch.float32).eps
        return max(noise, (16 * eps if eps < 1e-10 else eps) * size)

    def _change(self, vectors: Tensors, step: float) -> float:
        """Returns by how much the sum changes when the tensors move along their vectors."""
        with self._moved(vectors, step):
            return self._sum()[0] - self._centre

    @contextlib.contextmanager
    def _moved(self, vectors: Tensors, step: float) -> Iterator[None]:
        """A large parameter is moved back, since there is no room for a copy of it."""
        tensors = {name: self._tensors[name].detach() for name in vectors}
        saved = {
            k: x.clone() for k, x in tensors.items() if x.numel() <= WIDTH or k in self._inputs
        }
        for name, tensor in tensors.items():
            add_unfolded(tensor, step * vectors[name])
        yield
        for name, tensor in tensors.items():
            if name in saved:
                tensor.copy_(saved[name])
            else:
                add_unfolded(tensor, -step * vectors[name])

    def _sum(self) -> tuple[float, float]:
        """Returns the weighted sum of the finite outputs, and the norm of its terms."""
        with torch.no_grad():
            outputs = self._outputs(running.tracking(self._sample, [])[0])
        if any(outputs[path].shape != weight.shape for path, weight in self._weights.items()):
            return torch.nan, torch.nan
        terms = [widened(w).conj() * widened(outputs[k]) for k, w in self._weights.items()]
        terms = [x.real.where(x.real.abs() < 1e30, 0) for x in terms]
        return sum(float(x.sum()) for x in terms), sum(float(x.norm()) for x in terms)

    def _outputs(self, sample: Sample) -> Result:
        self._rewind()
        return self._trial.call(self._module, sample)


def _most_certain(measured: Sequence[_Difference], noise: float) -> tuple[float, float]:
    """Returns the slope that is least in doubt, and by how much it may be off."""
    ordered = sorted(measured)
    neighbours = [ordered[1], *ordered[:-1]]  # A shorter step, where there is one.
    doubt, slope = min(
        (noise / each.step + each.bend + abs(each.slope - other.slope), each.slope)
        for each, other in zip(ordered, neighbours, strict=True)
    )
    return slope, doubt


def _typical_size(tensor: torch.Tensor) -> float:
    """Returns the median magnitude of the elements that are finite and not zero."""
    flat = tensor.detach().view(-1)
    sizes = widened(flat[:: len(flat) // WIDTH + 1]).abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    return float(sizes.median()) if len(sizes) else 1
