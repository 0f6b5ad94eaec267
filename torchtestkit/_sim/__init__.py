"""Simulates an accelerator that computes the CPU's results, and is otherwise as strict as CUDA.

A sim tensor is a plain `torch.Tensor` on torch's slot for outside backends, whose storage points
at host memory. Each operator runs its CPU kernel on aliases of that memory. The slot is named
"sim", or "cuda" under `TORCHTESTKIT_SIMULATE`.

Importing this package imports no torch.
"""

from __future__ import annotations

NOTICE = "torchtestkit: cuda is simulated on the CPU. These results are not those of a GPU."

COMPILE_BACKEND = "aot_eager"
"""This backend takes the place of inductor, which generates no code for the simulator."""
