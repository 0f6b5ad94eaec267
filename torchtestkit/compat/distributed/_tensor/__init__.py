"""Helpers for tests of DTensor."""

from ..._missing import explain_missing

__getattr__ = explain_missing(__name__)
