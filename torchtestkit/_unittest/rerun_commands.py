"""Spells the commands that rerun one `unittest` test, or all the tests after a dead device."""

from __future__ import annotations

import glob
import os
import site
import sys
import unittest
from collections.abc import Sequence
from pathlib import Path

from .._base.kit_class import KitClass, case_of
from .._base.paths import short_path
from .._outcomes.rerun import command
from .class_names import importable_name, own_name


def for_test(test: unittest.TestCase) -> str:
    cls, method = type(test), getattr(test, "_testMethodName", "")
    module, qualname = importable_name(cls) or own_name(cls)
    name, *narrowed = _selection(qualname, method)
    file = getattr(sys.modules.get(module), "__file__", None)
    is_adopted = case_of(test) is not None and not isinstance(test, KitClass)
    if file is not None and module == "__main__":
        return command(short_path(file), name, *narrowed)
    runner = ("torchtestkit", "run") if is_adopted else ("unittest",)  # Only `run` adopts a test.
    arguments = ("-m", *runner, f"{module}.{name}", *narrowed)
    if file is None:
        return command(*arguments)
    # `discover -s tests` puts a folder on the path that a run by name would lack.
    path = Path(file).absolute()
    root = path.parents[module.count(".") + (path.stem == "__init__")]
    given = list(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    if any(root == Path(known).absolute() for known in (".", *given, *site.getsitepackages())):
        return command(*arguments)
    return command(*arguments, PYTHONPATH=os.pathsep.join([short_path(root), *given]))


def _selection(cls: str, method: str) -> tuple[str, ...]:
    """Returns the arguments that select a test. An id with dots needs `-k`, as dots split names."""
    return (cls, "-k", f"*.{glob.escape(method)}") if "." in method else (f"{cls}.{method}",)


def for_the_rest(test: unittest.TestCase, later: Sequence[unittest.TestCase]) -> str:
    """Returns a command that runs the tests after `test`, and that survives a dead device."""
    if sys.argv[0].endswith(" -m unittest"):
        return command(
            "-m", "torchtestkit", "run", "--after", test.id(), *sys.argv[1:], whole_run=True
        )
    # The run was started by a script, or by a runner whose arguments mean nothing to `unittest`.
    script = Path(short_path(sys.argv[0]))
    modules = {type(each).__module__.replace("__main__", script.stem): 0 for each in (test, *later)}
    after = test.id().replace("__main__", script.stem, 1)
    path = [str(script.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    variables = {} if script.parent == Path() else {"PYTHONPATH": os.pathsep.join(path)}
    return command(
        "-m", "torchtestkit", "run", "--after", after, *modules, whole_run=True, **variables
    )
