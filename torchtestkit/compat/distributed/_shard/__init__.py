"""Holds helpers for migrated tests of sharded tensors."""

from ..._missing import explain_missing, explain_missing_modules

__getattr__ = explain_missing(__name__)
explain_missing_modules(__path__)
