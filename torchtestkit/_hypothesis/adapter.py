"""Wraps hypothesis's private API, for the settings of one call and for the current example."""

from __future__ import annotations

import hashlib
import inspect
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest import mock

import hypothesis
from hypothesis import HealthCheck, Phase, settings
from hypothesis.control import current_build_context
from hypothesis.strategies import DataObject
from hypothesis.vendor.pretty import RepresentationPrinter

from .. import _settings

_SETTINGS = "_hypothesis_internal_use_settings"
_SEED = "_hypothesis_internal_use_seed"
_OTHERS = ("_hypothesis_internal_use_reproduce_failure", "hypothesis_explicit_examples")

# A first call may load kernels or compile, and one function serves many instances.
_NOISE = (HealthCheck.too_slow, HealthCheck.differing_executors)


def settings_of(method: Any, *, explain: bool) -> settings:
    """Returns the user's settings, changing only those defaults that do not suit torch."""
    own, default = getattr(method, _SETTINGS, None) or settings(), settings.get_profile("default")
    changes: dict[str, Any] = {"suppress_health_check": [*own.suppress_health_check, *_NOISE]}
    # Only an inherited deadline is dropped. An equal deadline is the user's own choice.
    if own.deadline is default.deadline:
        changes["deadline"] = None
    if not explain and own.phases == default.phases:
        changes["phases"] = [phase for phase in own.phases if phase is not Phase.explain]
    return settings(own, **changes)


@contextmanager
def configured(
    method: Any, chosen: settings, inner_test: Callable[..., Any], *, key: str
) -> Iterator[None]:
    """Makes `method` use the `chosen` settings, a seed and `inner_test` inside the block.

    `key` is the variant's part of the database key. A seed that the user set beats the run's seed.
    """
    # A decorator above a mark has written to the mark's wrapper, which hypothesis never reads.
    values = {name: getattr(method, name) for name in (_SEED, *_OTHERS) if hasattr(method, name)}
    is_forced = chosen.derandomize or hypothesis.core.global_force_seed is not None
    if values.get(_SEED) is None and not is_forced:
        name = method.hypothesis.inner_test.__qualname__
        values[_SEED] = zlib.crc32(f"{_settings.current().seed} {name}".encode())
    vars(inner_test)["_hypothesis_internal_add_digest"] = key.encode()
    with (
        mock.patch.dict(vars(_innermost(method)), values | {_SETTINGS: chosen}),
        mock.patch.object(method.hypothesis, "inner_test", inner_test),
    ):
        yield


def _innermost(method: Any) -> Any:
    return inspect.unwrap(
        getattr(method, "__func__", method),
        stop=lambda layer: not hasattr(vars(layer)["__wrapped__"], "hypothesis"),
    )


def fingerprint() -> str:
    """Returns a hash of all that the current example has drawn so far."""
    data: Any = current_build_context().data
    choices = data.choices if hasattr(data, "choices") else bytes(data.buffer)
    return hashlib.sha256(repr(choices).encode()).hexdigest()


@contextmanager
def transcribed(arguments: Mapping[str, Any]) -> Iterator[list[str]]:
    """Yields the example's values as text, taken before the test can change them."""
    lines = [f"{name}={_text(value)}" for name, value in arguments.items()]
    draw = DataObject.draw

    def transcribing_draw(*args: Any, **kwargs: Any) -> Any:
        lines.append(f"drawn: {_text(value := draw(*args, **kwargs))}")
        return value

    with mock.patch.object(DataObject, "draw", transcribing_draw):
        yield lines


def _text(value: object) -> str:
    printer = RepresentationPrinter(context=current_build_context())
    printer.pretty(value)
    return printer.getvalue()
