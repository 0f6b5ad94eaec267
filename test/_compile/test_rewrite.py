"""A rewritten function does what it did as written, and sends its computations to the compiler.

The compiler here only takes notes, so these tests need no dynamo.
"""

import copy
import functools
import importlib.util
import unittest
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torch
import torch.nn.functional as F
from torch import nn

from test._compile import as_written
from test._compile.corpus import checks, library
from test.support import Project
from torchtestkit._compile import helpers, pause, recode
from torchtestkit._compile.dispatch import DISPATCHER
from torchtestkit._compile.expressions import function_for


class Notes:
    """Makes each call eagerly, and notes the names of what would have been one compiled unit."""

    def __init__(self):
        self.units = []

    def compute(self, call):
        names = [self.name_of(part.callee) for part in call.parts()]
        self.units += [" ".join(names)] if call.computes else []
        source = call.spelled(inputs := [])
        return function_for(call.site, source, len(inputs), 0)(*inputs)

    @staticmethod
    def name_of(callee):
        name = getattr(callee, "__name__", type(callee).__name__)
        return callee if isinstance(callee, str) else name


def rewritten(function, *args):
    """Returns what `function` gives when rewritten, and the units that it would have compiled."""
    notes, reader = Notes(), helpers.Reader([function.__code__.co_filename])
    with DISPATCHER.compiling(notes, reader), recode.asking([function], DISPATCHER) as asks:
        assert asks, function
        return function(*args), notes.units


class TestMeaning(unittest.TestCase):
    def test_it_stays(self):
        for method in filter(callable, vars(as_written.Sample).values()):
            with self.subTest(method.__name__):
                code = method.__code__
                expected = method(as_written.Sample(), out := []), out
                actual = rewritten(method, as_written.Sample(), out := [])[0], out
                self.assertEqual(actual, expected)
                self.assertIs(method.__code__, code)

    def test_a_function_that_the_test_defines_keeps_its_code(self):
        def outer():
            return lambda x: x + 1

        self.assertEqual(rewritten(outer)[0].__code__, outer().__code__)

    def test_an_edit_since_the_import_is_never_run(self):
        source = "def edited(): return abs(1)\ndef other(): return abs(2)\n"
        with Project(files={"sample.py": source}) as project:
            path = project.path / "sample.py"
            spec = importlib.util.spec_from_file_location("sample", path)
            spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
            path.write_text(source.replace("abs(1)", "abs(0)"))
            with recode.asking([module.edited, module.other], DISPATCHER):
                asking = [recode.asks(f.__code__) for f in (module.edited, module.other)]
                self.assertEqual((asking, module.edited()), ([False, True], 1))


def doubled(x):
    return x * 2


def with_a_copy(x):
    return copy.deepcopy(x) * 2


def by_way_of_a_helper(x):
    checks.check_total(x.abs(), 4)


class TestWhatIsCompiled(unittest.TestCase):
    def check(self, function, *units):
        self.assertEqual(rewritten(function, torch.ones(2, 2))[1], list(units))

    def test_an_expression_of_tensor_operations_is_one_unit(self):
        self.check(lambda x: F.relu(-x).T.sum(0)[1:].half(), "neg relu getattr sum getitem")
        self.check(lambda x: x.sin() / (x.shape[0] - 1) + x.cos(), "sin truediv cos add")

    def test_anything_else_ends_the_unit(self):
        self.check(lambda x: (x + 1) * doubled(x - 1), "add", "sub", "doubled", "mul")
        self.check(lambda x: (x + 1) * x.add_(1), "add", "add_", "mul")

    def test_a_comparison_sees_a_finished_value(self):
        self.check(lambda x: (x * 2 == x).all(), "mul", "eq all")
        self.check(lambda x: self.assertTrue((x * 2 > x).all()), "mul")

    def test_assignments(self):
        def assign(x):
            x[0] = 1
            x[1] += 1
            x -= 1

        self.check(assign, "setitem", "getitem", "iadd", "setitem", "isub")

    def test_inputs_and_literals_are_not(self):
        self.check(lambda x: [torch.arange(4).view(2, 2).float(), torch.rand_like(x), x.clone()])
        self.check(lambda x: [x.size(), x.tolist(), x.detach(), torch.equal(x, x), [x][0]])

    def test_scaffolding_is_not(self):
        self.check(lambda x: [nn.Parameter(x), nn.init.eye_(x), copy.copy(x), str(x)])
        self.check(
            lambda x: [mock.Mock()(x), mock.MagicMock(spec=torch.Tensor) + 1, library.Mlp().eval()]
        )
        self.check(lambda x: [torch.testing.assert_close(x, x), torch.vmap(library.Doubler())])

    def test_modules_steps_and_functions_are_compiled_whole(self):
        self.check(lambda x: library.Doubler()(library.normalise(x)), "normalise", "Doubler")
        self.check(lambda x: functools.partial(doubled, x)(), "partial")
        self.check(lambda x: library.causal_mask(2), "causal_mask")
        self.check(lambda x: library.Reversed.apply(x), "apply")
        self.check(lambda x: library.Average(0.5).update(x), "update")

    def test_helpers_run_as_written(self):
        self.check(lambda x: with_a_copy(x), "mul")
        self.check(lambda x: by_way_of_a_helper(x), "abs", "sum")
        self.check(lambda x: checks.check_output(nn.Identity(), x, x), "Identity")
        self.check(lambda x: list(library.running_totals(x)), "add", "add")
        self.check(lambda x: library.evaluate(nn.Identity(), [x]), "Identity", "sum")

    def test_a_pause_and_another_thread_compile_nothing(self):
        def paused(x):
            with pause.Paused(torch.no_grad()):
                x + 1
            with ThreadPoolExecutor(1) as pool:
                pool.submit(list, (y + 1 for y in x)).result()
            x - 1

        self.check(paused, "sub")
