"""A call that is waiting to be compiled, and the small function that dynamo is given for it."""

from __future__ import annotations

import builtins
import inspect
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch

from .origins import Origin, of_file

_NOT_YET: Any = object()


@dataclass(frozen=True)
class Site:
    """The place in a test's code at which something is called."""

    file: str
    line: int
    function: str
    module: object
    instruction: tuple[int, int]

    @classmethod
    def of(cls, frame: FrameType) -> Site:
        """Returns where `frame` is. Inside torch, the line is that of the user's call to torch."""
        instruction = id(frame.f_code), frame.f_lasti
        while frame.f_back and of_file(frame.f_code.co_filename) is not Origin.USER:
            frame = frame.f_back
        code, module = frame.f_code, frame.f_globals.get("__name__")
        return cls(code.co_filename, frame.f_lineno, code.co_name, module, instruction)


@dataclass(eq=False)
class Call:
    """A call that has not been made. An argument that is a `Call` too shares its graph."""

    site: Site
    callee: Callable[..., Any] | str
    """A function, or the name of a method of the first argument."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    is_inline: bool = True
    """Whether it is a tensor operation, as opposed to a module or a function that has a body."""
    computes: bool = True
    """False for a call on Python's own values, which is compiled only as part of another."""
    result: Any = field(default=_NOT_YET, repr=False)

    @property
    def is_made(self) -> bool:
        return self.result is not _NOT_YET

    def parts(self) -> list[Call]:
        """Returns the calls that this one waits for, in order, and then this one."""
        inner = [value for value in (*self.args, *self.kwargs.values()) if is_waiting(value)]
        return [*(part for call in inner for part in call.parts()), self]

    def spelled(self, inputs: list[Any]) -> str:
        """Returns the call as Python source, in which `vN` is what it has added at `inputs[N]`."""

        def spell(value: Any) -> str:
            if is_waiting(value):
                return str(value.spelled(inputs))
            inputs.append(value.result if type(value) is Call else value)
            return f"v{len(inputs) - 1}"

        if self.callee is choose:
            return "({1} if {0} else {2})".format(*map(spell, self.args))
        if self.callee is operator.setitem:  # Dynamo knows it only as a statement or a method.
            return "{}.__setitem__({}, {})".format(*map(spell, self.args))
        if isinstance(self.callee, str):
            callee, args = f"{spell(self.args[0])}.{self.callee}", self.args[1:]
        else:
            callee, args = spell(self.callee), self.args
        words = list(map(spell, args))
        if self.kwargs:  # A keyword that came through `**` need not be an identifier.
            words += ["**{" + ", ".join(f"{k!r}: {spell(v)}" for k, v in self.kwargs.items()) + "}"]
        return f"{callee}({', '.join(words)})"

    def identity(self) -> object:
        """Returns what tells callees apart, where one site calls several in turn."""
        callee = self.callee.__func__ if inspect.ismethod(self.callee) else self.callee
        return id(callee.__code__) if type(callee) is FunctionType else type(callee)


def choose(condition: object, if_so: object, if_not: object) -> object:
    """The conditional expression as a function, for one whose two values are constants."""
    return if_so if condition else if_not


def is_waiting(value: object) -> bool:
    """Whether `value` is a call whose result is still to be computed."""
    return type(value) is Call and not value.is_made


def function_for(site: Site, source: str, inputs: int, serial: int) -> FunctionType:
    """Returns a function of `v0`, `v1` and so on that evaluates `source`, as if at `site`.

    Dynamo keeps its graphs, and what it has learnt about sizes, with a function's code and name.
    So each site has a function of its own, which `serial` names. Warnings and graph breaks are
    reported on the site's line, and tracebacks leave the function out.
    """
    parameters = ", ".join(f"v{n}" for n in range(inputs))
    module = compile(f"lambda {parameters}: {source}", site.file, "eval")
    code = next(constant for constant in module.co_consts if isinstance(constant, CodeType))
    code = code.replace(
        co_name=f"{site.function}_call_{serial}",
        co_firstlineno=site.line,
        co_names=(*code.co_names, "torch"),  # Dynamo passes over a frame with no sign of torch.
    )
    names = {"__builtins__": builtins, "__name__": site.module, "__unittest": True, "torch": torch}
    return FunctionType(code, names)
