"""Defines groups of dtypes. Each `..._and` adds its arguments to the group of the same name."""

from __future__ import annotations

import sys
from collections.abc import Callable

import torch

from .._base.errors import UsageError
from .._variants import arguments
from ._missing import explain_missing

_Group = tuple[torch.dtype, ...]

_FLOATING = (torch.float32, torch.float64)
_COMPLEX = (torch.complex64, torch.complex128)
_BCOMPLEX = (vars(torch)["bcomplex32"],) if hasattr(torch, "bcomplex32") else ()
_INTEGRAL = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz)


def _group(*members: torch.dtype) -> Callable[..., _Group]:
    def group(*more: torch.dtype) -> _Group:
        # torch's `OpInfo` insists on torch's own kind of tuple. A file that has one has loaded it.
        old = sys.modules.get("torch.testing._internal.common_dtype")
        kind: Callable[[_Group], _Group] = getattr(old, "_dispatch_dtypes", tuple)
        try:
            return kind((*members, *map(arguments.dtype, more)))
        except UsageError as error:
            raise UsageError(f"A group of dtypes {error}") from None

    return group


empty_types = custom_types = _group()
floating_types = floating_types_and = _group(*_FLOATING)
floating_types_and_half = _group(*_FLOATING, torch.float16)
floating_and_complex_types = floating_and_complex_types_and = _group(*_FLOATING, *_COMPLEX)
double_types = _group(torch.float64, torch.complex128)
integral_types = integral_types_and = _group(*_INTEGRAL)
complex_types = complex_types_and = _group(*_COMPLEX)
float8_types = float8_types_and = _group(*_FLOAT8)
all_types = all_types_and = _group(*_FLOATING, *_INTEGRAL)
all_types_and_half = _group(*all_types(), torch.float16)
all_types_and_complex = all_types_and_complex_and = _group(*all_types(), *_COMPLEX)
all_types_complex_float8_and = _group(*all_types_and_complex(), *_FLOAT8)
barebones_unsigned_types = _group(torch.uint16, torch.uint32, torch.uint64)
all_passthru_types = all_passthru_types_and = _group(
    *all_types_and_complex(torch.bool, torch.float16, torch.bfloat16), *barebones_unsigned_types()
)
all_mps_types = all_mps_types_and = _group(torch.float32, torch.float16, torch.bfloat16, *_INTEGRAL)

float_to_corresponding_complex_type_map = {
    real: real.to_complex() for real in (torch.float16, *_FLOATING)
} | {dtype.to_real(): dtype for dtype in _BCOMPLEX}


def get_all_int_dtypes() -> list[torch.dtype]:
    return list(_INTEGRAL)


def get_all_fp_dtypes(
    include_half: bool = True, include_bfloat16: bool = True
) -> list[torch.dtype]:
    return [*_FLOATING, *_if(include_half, torch.float16), *_if(include_bfloat16, torch.bfloat16)]


def get_all_complex_dtypes(
    include_complex32: bool = False, include_bcomplex32: bool = False
) -> list[torch.dtype]:
    halves = (*_if(include_complex32, torch.complex32), *_if(include_bcomplex32, *_BCOMPLEX))
    return [*halves, *_COMPLEX]


def get_all_qint_dtypes() -> list[torch.dtype]:
    return [torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4]


def get_all_dtypes(
    include_half: bool = True,
    include_bfloat16: bool = True,
    include_bool: bool = True,
    include_complex: bool = True,
    include_complex32: bool = False,
    include_qint: bool = False,
    include_bcomplex32: bool = False,
) -> list[torch.dtype]:
    return [
        *_INTEGRAL,
        *get_all_fp_dtypes(include_half, include_bfloat16),
        *_if(include_bool, torch.bool),
        *_if(include_complex, *get_all_complex_dtypes(include_complex32, include_bcomplex32)),
        *_if(include_qint, *get_all_qint_dtypes()),
    ]


def get_all_math_dtypes(device: str) -> list[torch.dtype]:
    return [*_INTEGRAL, *_FLOATING, *_if(device.startswith("cuda"), torch.float16), *_COMPLEX]


def highest_precision_float(device: str | torch.device | None = None) -> torch.dtype:
    is_mps = torch.device(device or torch.get_default_device()).type == "mps"
    return torch.float32 if is_mps else torch.float64


def highest_precision_complex(device: str | torch.device | None = None) -> torch.dtype:
    return highest_precision_float(device).to_complex()


def _if(wanted: object, *dtypes: torch.dtype) -> _Group:
    return dtypes if wanted else ()


__getattr__ = explain_missing(__name__)
