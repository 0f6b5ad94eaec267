"""Provides hypothesis strategies for tensors, which by default draw what breaks kernels."""

from ._dtypes import dtypes
from ._layouts import LAYOUTS
from ._shapes import broadcastable_shapes, shapes
from ._tensors import tensors

__all__ = ["LAYOUTS", "broadcastable_shapes", "dtypes", "shapes", "tensors"]
