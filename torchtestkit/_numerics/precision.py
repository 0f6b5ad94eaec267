"""Knows the switches that let torch compute float32 in fewer bits, as TF32 or bfloat16.

The setters are those of `torch._C`, which work even after `torch.backends` has been frozen.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

_NATIVE: Any = torch._C
_KINDS = ("all", "matmul", "conv", "rnn")
_KEYS = (("generic", "all"), *((name, kind) for name in ("cuda", "mkldnn") for kind in _KINDS))


@dataclass(frozen=True)
class Switch:
    name: str
    read: Callable[[], Any]
    write: Callable[[Any], object]
    exact: tuple[object, ...]
    """These values leave float32 whole. The first is the one to set."""


def switches() -> list[Switch]:
    """Returns the switches in the order to set them, since an earlier one changes later ones."""
    found = [
        _older_spelling(
            "the float32 matmul precision",
            _NATIVE._get_float32_matmul_precision,
            _NATIVE._set_float32_matmul_precision,
            "highest",
        ),
        _older_spelling(
            "torch.backends.cudnn.allow_tf32",
            _NATIVE._get_cudnn_allow_tf32,
            _NATIVE._set_cudnn_allow_tf32,
            False,
        ),
    ]
    if hasattr(_NATIVE, "_get_fp32_precision_getter"):  # From torch 2.9.
        found += [
            Switch(
                f"fp32_precision of {'.'.join(key)}",
                partial(_NATIVE._get_fp32_precision_getter, *key),
                partial(_NATIVE._set_fp32_precision_setter, *key),
                exact=("ieee", "none"),
            )
            for key in _KEYS
        ]
    return found


def _older_spelling(
    name: str, read: Callable[[], Any], write: Callable[[Any], object], exact: object
) -> Switch:
    """An older getter raises while the newer switches disagree with it. It then reads `None`."""

    def careful_read() -> Any:
        try:
            return read()
        except RuntimeError:
            return None

    return Switch(name, careful_read, lambda value: value is None or write(value), (exact, None))


@contextmanager
def full_precision() -> Iterator[None]:
    """Makes float32 mean float32 in the block, for a comparison that the kit itself makes.

    By default cuDNN rounds a convolution's inputs to TF32's 10 bits, and a right operator would
    then look wrong beside its reference.
    """
    saved = [(switch, switch.read()) for switch in switches()]
    try:
        for switch, _ in saved:
            if switch.read() not in switch.exact:
                switch.write(switch.exact[0])
        yield
    finally:
        for switch, value in saved:
            if switch.read() != value:
                switch.write(value)
