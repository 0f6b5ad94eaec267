"""Sorts the names of torch's functions and tensor methods by what they do."""

from __future__ import annotations

import functools

import torch


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


FACTORIES = _names("""
    arange as_tensor asarray empty empty_strided eye from_numpy frombuffer full ones scalar_tensor
    tensor zeros rand randint randn randperm sparse_coo_tensor
    empty_like full_like ones_like rand_like randint_like randn_like zeros_like
    new new_empty new_empty_strided new_full new_ones new_tensor new_zeros
    bernoulli_ cauchy_ exponential_ geometric_ log_normal_ normal_ random_ uniform_
""")
"""These spell a test's inputs and expected values, which must not share a miscompile."""

COPIES = _names("""
    bfloat16 bool byte cdouble cfloat char double float half int long short to type type_as
    clone contiguous cpu cuda
""")
"""These are left out of an expression's graph, where a backend may skip their rounding."""

BOOKKEEPING = _names("""
    data detach detach_ pin_memory requires_grad_ resize_ resize_as_ set_
    coalesce to_dense to_mkldnn to_sparse to_sparse_bsc to_sparse_bsr to_sparse_csc to_sparse_csr
""")
"""These change how a tensor is stored or tracked, and none of its values."""

COMPARISONS = _names("eq ge gt le lt ne isclose isfinite isinf isnan")
CHECKS = COMPARISONS | _names("all any and_ or_ invert")
"""Inside `assert` or `assertTrue`, these are the assertion's own work."""

TRANSPOSES = _names("H T mH mT")
"""The attributes of a tensor that are operations."""

_WRITTEN_IN_PYTHON = _names("lu unique")


@functools.cache
def gives_tensors(name: str) -> bool:
    """Whether torch has an operator called `name` that returns tensors: `sum`, but not `size`."""
    schemas = torch._C._jit_get_schemas_for_operator(f"aten::{name}")
    results = (str(result.type) for schema in schemas for result in schema.returns)
    return name in _WRITTEN_IN_PYTHON or any("Tensor" in result for result in results)


def computes(name: str) -> bool:
    """Whether an operation called `name` does more than make, copy or track a tensor."""
    return name not in FACTORIES and name not in COPIES and name not in BOOKKEEPING
