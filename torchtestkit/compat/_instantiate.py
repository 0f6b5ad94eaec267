"""Implements PyTorch's two `instantiate_...` calls, on top of the kit's own expansion."""

from __future__ import annotations

import dataclasses
import os
import unittest
from collections.abc import Iterable, MutableMapping
from functools import partial
from typing import Any, ClassVar, TypeVar

import torch

from .. import _devices
from .._base.errors import UsageError
from .._variants.attach import marks_on, names_of_tests
from .._variants.case import Case
from .._variants.expansion import Scope, expand
from .._variants.wrapping import Test, preceded
from . import _lazy
from ._builds import cudnn_version
from ._case import TestCase
from ._device_types import Types, device_types, is_among
from ._rebasing import engine_for
from ._translation import is_parametrized, translate

Class = TypeVar("Class", bound=type)


def instantiate_parametrized_tests(generic_cls: Class) -> Class:
    """Replaces each parametrized test with its variants. A kit class has them without asking."""
    _refuse_old_marks(generic_cls)
    if issubclass(generic_cls, TestCase):
        return generic_cls
    tests = names_of_tests(generic_cls)
    names = [name for name in tests if is_parametrized(marks_on(getattr(generic_cls, name)))]
    scope = Scope(_devices.names(), compile="off", amend=partial(translate, generic_cls))
    for name, family in expand(generic_cls, names, scope).items():
        if name in vars(generic_cls):
            delattr(generic_cls, name)
        else:
            # The test is a base's, and the base's other subclasses still need it.
            setattr(generic_cls, name, None)
        for case in family:
            if case.obstacle is not None:
                raise UsageError(case.obstacle.text)
            if case.name in vars(generic_cls):
                raise UsageError(f"{case.source}: its id {case.name} is taken. Rename one.")
            setattr(generic_cls, case.name, _as_a_method(case))
    return generic_cls


def _as_a_method(case: Case) -> Test:
    values = {"dtype": case.variant.dtype, **case.variant.params}
    keywords = {name: values[name] for name in case.keywords}
    method = preceded(case.source.function, lambda args, kwargs: kwargs.update(keywords))
    vars(method).pop("_ttk_marks", None)  # Or a kit subclass would expand it again.
    return method


def _refuse_old_marks(cls: type) -> None:
    for name in names_of_tests(cls):
        if {"parametrize_fn", "dtypes"} & getattr(getattr(cls, name), "__dict__", {}).keys():
            raise UsageError(
                f"{cls.__qualname__}.{name} has a decorator from torch.testing._internal that "
                "only its own instantiation applies. Import both from the same place."
            )


class _OnOneDevice:
    """Adds the methods that a class made for one device type has besides its tests."""

    device_type: ClassVar[str]
    no_magma: ClassVar[bool]
    no_cudnn: ClassVar[bool]
    cudnn_version: ClassVar[int | None]
    _ttk_template: ClassVar[type]

    @classmethod
    def setUpClass(cls) -> None:
        if cls.device_type == "lazy":
            _lazy.start()
        elif cls.device_type == "cuda":  # The skips in torch's databases read these attributes.
            cls.no_magma, cls.cudnn_version = not torch.cuda.has_magma, cudnn_version()
            cls.no_cudnn = not cls.cudnn_version
        super().setUpClass()  # type: ignore[misc]

    def has_cudnn(self) -> bool:
        return not self.no_cudnn

    @classmethod
    def get_primary_device(cls) -> str:
        return _devices.KNOWN[cls.device_type].name()

    @classmethod
    def get_all_devices(cls) -> list[str]:
        device = _devices.KNOWN[cls.device_type]
        return list(dict.fromkeys(map(device.name, range(device.count()))))

    @classmethod
    def distributed_backend(cls) -> str | None:
        return _devices.KNOWN[cls.device_type].backend

    @classmethod
    def _ttk_scope(cls) -> Scope:
        scope: Scope = super()._ttk_scope()  # type: ignore[misc]
        device, template = _devices.KNOWN[cls.device_type], cls._ttk_template.__name__
        return dataclasses.replace(
            scope,
            devices=[device.type],
            device_rules=lambda test: device.rules_for(f"{template}.{test}"),
        )


def instantiate_device_type_tests(
    generic_test_class: Any,
    scope: MutableMapping[str, Any],
    except_for: Types = None,
    only_for: Types = None,
    include_lazy: bool = False,
    allow_mps: bool = False,
    allow_xpu: bool = False,
) -> None:
    """Replaces the class in `scope` with a class for each device type that it and the run share."""
    template, name = generic_test_class, generic_test_class.__name__
    _refuse_old_marks(template)
    only = device_types(only_for, f"{name}: only_for")
    excluded = device_types(except_for, f"{name}: except_for")
    if both := sorted({*only} & {*excluded}):
        raise UsageError(f'{name}: only_for and except_for both name "{both[0]}". Keep one.')
    excluded += ("mps",) * (not allow_mps) + ("xpu",) * (not allow_xpu)
    kinds = _narrowed(_devices.selected(), only, excluded)
    if include_lazy and "cpu" in _devices.selected():
        kinds.append(_lazy.make_known())
    kinds = _narrowed(kinds, *_from_environment())

    scope.pop(name, None)
    template.__test__ = False  # Another module may still hold the template.
    bases = (template,) if issubclass(template, TestCase) else (template, engine_for(template))
    about = {"__module__": template.__module__, "__doc__": template.__doc__}
    for kind in kinds:
        own = about | {"device_type": kind, "_ttk_template": template}
        own["_ttk_defaults"] = _devices.KNOWN[kind].tolerances or None
        scope[name + kind.upper()] = type(name + kind.upper(), (_OnOneDevice, *bases), own)
    if not kinds:
        skip = unittest.skip(f"runs on none of this run's {', '.join(_devices.selected())}")
        skips = {test: skip(lambda self: None) for test in names_of_tests(template)}
        scope[name] = type(name, (TestCase,), about | skips)


def _narrowed(kinds: Iterable[str], only: tuple[str, ...], excluded: tuple[str, ...]) -> list[str]:
    return [k for k in kinds if (not only or is_among(k, only)) and not is_among(k, excluded)]


def _from_environment() -> list[tuple[str, ...]]:
    variables = ("PYTORCH_TESTING_DEVICE_ONLY_FOR", "PYTORCH_TESTING_DEVICE_EXCEPT_FOR")
    return [device_types(os.environ.get(variable), variable) for variable in variables]
