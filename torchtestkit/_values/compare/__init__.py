"""Decides whether two values are equal. Mismatches are gathered as data and rendered last."""

from ..reach import holds_array
from .mismatch import render
from .options import Options
from .quick import surely_close
from .structures import mismatches

__all__ = ["Options", "holds_array", "mismatches", "render", "surely_close"]
