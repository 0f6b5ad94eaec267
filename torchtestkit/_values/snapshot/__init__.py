"""A text form for tensors, modules and FX graphs that is the same on every device."""

from .values import snapshot

__all__ = ["snapshot"]
