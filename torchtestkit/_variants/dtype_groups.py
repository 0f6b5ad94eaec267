"""Defines the groups of dtypes for `@dtypes` and for a rule's `dtype=`."""

import torch

LOW_PRECISION = (torch.float16, torch.bfloat16)
FLOATING = (*LOW_PRECISION, torch.float32, torch.float64)
INTEGRAL = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
COMPLEX = (torch.complex64, torch.complex128)
ALL_DTYPES = (torch.bool, *INTEGRAL, *FLOATING, *COMPLEX)

# Few operators take these dtypes, so they are in no other group.
FLOAT8 = (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz)
