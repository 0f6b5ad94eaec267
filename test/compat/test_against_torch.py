"""The same inputs go to the installed `torch.testing._internal` and to `torchtestkit.compat`."""

import re
import unittest
from collections import Counter

from test.compat.sides import on_both_sides
from test.support import slow_tier

EQUALITY = """
import collections, math, random
import numpy as np, torch
from PACKAGE.common_utils import TestCase

rng = random.Random(7)
DTYPES = [torch.bool, torch.uint8, torch.int32, torch.int64, torch.float16, torch.bfloat16,
          torch.float32, torch.float64, torch.complex64]
NUMBERS = [0, 1, 2, 100, 0.0, 1.0, 0.5, 100.0, 1e-6, math.nan, math.inf, True, False]
Point = collections.namedtuple("Point", "x y")

def nudged(number):
    if rng.random() < 0.6 or isinstance(number, bool):
        return number
    return number + rng.choice([1, 1e-8, 3e-6, 4e-5, 2e-3, 0.03])

def dressed(values, shape, dtype):
    '''The same numbers, as one of the many things that a test may compare.'''
    data = torch.tensor(values, dtype=torch.float64).reshape(shape)
    tensor = (data if dtype.is_floating_point else data.nan_to_num(0, 9)).to(dtype)
    form = rng.choice(["tensor"] * 6 + ["array", "array", "python", "python", "odd"])
    if form == "array" and dtype != torch.bfloat16:
        return tensor.numpy() if shape or rng.random() < 0.5 else tensor.numpy()[()]
    if form == "python":
        return tensor.tolist()
    if form == "odd" and len(shape) == 2:
        odd = [tensor.t().contiguous().t(), tensor.to("meta")]
        return rng.choice(odd + [tensor.to_sparse()] * (dtype == torch.float32))
    return tensor

def pair(depth):
    kind = rng.choice(["array"] * 4 + ["number"] * 2 + ["other"] + ["list", "dict"] * depth)
    if kind == "number":
        number = rng.choice(NUMBERS)
        others = [nudged(number)] * 4 + NUMBERS[:2] + [complex(number), np.float32(number)]
        return number, rng.choice(others)
    if kind == "array":
        shape, dtype = rng.choice([(), (), (1,), (3,), (2, 2), (0,)]), rng.choice(DTYPES)
        values = [rng.choice(NUMBERS) for _ in range(math.prod(shape))]
        others = [nudged(v) if n == 0 else v for n, v in enumerate(values)]
        return dressed(values, shape, dtype), dressed(
            others,
            shape if rng.random() < 0.9 else (1, *shape),
            dtype if rng.random() < 0.8 else rng.choice(DTYPES),
        )
    if kind == "other":
        things = [None, "a", "b", b"a", {1}, frozenset({1}), int, torch.float32, (), range(0), 0]
        thing = rng.choice(things)
        return thing, rng.choice([thing] * 8 + things)
    firsts, seconds = map(list, zip(*[pair(depth - 1) for _ in range(2)]))
    if rng.random() < 0.05:
        seconds.pop()
    if kind == "dict":
        return dict(zip("ab", firsts)), collections.OrderedDict(list(zip("ab", seconds))[::-1])
    return rng.choice([list, tuple, Point._make])(firsts), rng.choice([list, tuple])(seconds)

answer = []
for _ in range(8000):
    x, y = pair(rng.choice([0, 0, 1, 2]))[:: rng.choice([1, -1])]
    options = {
        name: rng.random() < 0.5
        for name in "equal_nan exact_dtype exact_device exact_layout exact_stride".split()
        if rng.random() < 0.25
    }
    options |= rng.choice([{}] * 12 + [dict(atol=0, rtol=0), dict(atol=0.01, rtol=0),
                                       dict(atol=0, rtol=0.01), dict(atol=0.1)])
    test = TestCase()
    test.precision, test.rel_tol = rng.choice([(0, 0)] * 5 + [(0.01, 0), (0, 0.01)])
    try:
        test.assertEqual(x, y, **options)
        verdict = "pass"
    except Exception:
        verdict = "fail"
    answer.append([verdict, repr((x, y, options, test.precision, test.rel_tol))])
"""

IDS = """
import enum, itertools, random, sys, unittest
import torch
from PACKAGE.common_device_type import *
from PACKAGE.common_utils import (
    TestCase, decorateIf, instantiate_parametrized_tests, parametrize, skipIfTorchDynamo,
    slowTest, subtest,
)

Colour = enum.Enum("Colour", "RED")
f16, f32, f64, i64 = torch.float16, torch.float32, torch.float64, torch.int64
ANYWHERE = [
    'parametrize("a", [1, -2, 0.5, 1e-9, True, "x y", "p.q", ""])',
    'parametrize("a", [None, (1, 2), [3], Colour.RED, len, torch.strided, 2j])',
    'parametrize("a", [f32, torch.device("cpu"), torch.device("cuda:1")])',
    'parametrize("b,c", [(1, "u"), [None, f16]])',
    'parametrize(" b , c ", list(itertools.product([0, 1], [()])))',
    'parametrize("b,c", [(1, 2), (3, 4)], name_fn=lambda b, c: f"{b}by{c}")',
    'parametrize("d", [False, True], name_fn=lambda d: "on" if d else "")',
    'parametrize("d", range(2), lambda d: str(d + 5))',
    'parametrize("e", [subtest(1, name="one"), subtest(2), 3])',
    'parametrize("e", [subtest(1, decorators=[unittest.skip("no")]), 2])',
    'parametrize("e", [subtest("fails", decorators=[unittest.expectedFailure]), 2])',
    'parametrize("b,c", [subtest((1, 2), "both"), subtest([3, 4])], lambda b, c: "fn")',
    'parametrize("dtype", [f32, i64])',
    'decorateIf(unittest.skip("no"), lambda p: p.get("a") == 1 or p.get("dtype") == f32)',
    'unittest.skipIf(False, "")', 'unittest.skipIf(True, "")', "slowTest", "skipIfTorchDynamo()",
]
ON_DEVICES = [
    "dtypes(f32, i64)", "dtypes((f32, f64), (i64, f16))",
    "(lambda f: dtypes(f32)(dtypesIfCPU(f16, f64)(f)))",
    "(lambda f: dtypesIfCUDA(f16)(dtypes(f64)(f)))",
    "onlyCPU", "onlyCUDA", "onlyNativeDeviceTypes", 'onlyOn(["cuda", "xpu"])', "skipMeta",
    "skipXLA", 'skipCPUIf(True, "no")', 'skipCPUIf(False, "no")', 'skipCUDAIf(True, "no")',
    'skipCPUIf("unfit", "no")', "skipCPUIfNoLapack", "skipCUDAIfNoMagma", "expectedFailureXLA",
    "precisionOverride({f32: 0.5, f16: 0.25})", "toleranceOverride({f32: tol(0.125, 2)})",
    'largeTensorTest("100000GB")',
    'parametrize("g", [subtest(1, decorators=[onlyCUDA]), subtest(2, decorators=[onlyCPU])])',
]
NAMES = ['"a"', "b ?, ?c", '"d"', '"e"', '"g"', 'dtypes.*[(]|"dtype"', "precisionO", "toleranceO"]

def stacks(pool, count):
    import re
    rng = random.Random(len(pool))
    yield from ([one] for one in pool)
    for _ in range(count):
        stack = rng.sample(pool, rng.randint(2, 4))
        if all(sum(bool(re.search(name, each)) for each in stack) < 2 for name in NAMES):
            yield stack

seen = {}
def note(test, given):
    given = {k: v for k, v in given.items() if v != "unset" and k != "self"}
    floors = [getattr(test, name, None) for name in ("precision", "rel_tol")]
    seen[test.id()] = repr((sorted(given.items()), floors))
    assert given.get("e") != "fails"

def define(name, base, pool, count, device=""):
    lines = [f"class {name}({base}):", "    unfit = True"]
    for n, stack in enumerate(stacks(pool, count)):
        lines += [f"    @{decorator}" for decorator in stack]
        names = ", ".join(f"{p}='unset'" for p in "a b c d e g dtype dtypes".split())
        lines += [f"    def test_{n}x(self, {device * (n % 4 > 0)}{names}): note(self, locals())"]
    exec("\\n".join(lines), globals())
    return globals()[name]

instantiate_parametrized_tests(define("Kit", "TestCase", ANYWHERE, 80))
Plain = instantiate_parametrized_tests(define("Plain", "unittest.TestCase", ANYWHERE, 80))
class Child(Kit): pass
class PlainChild(Plain): pass
define("Wide", "TestCase", ANYWHERE + ON_DEVICES, 300, "device, ")
instantiate_device_type_tests(Wide, globals(), only_for="cpu")
for n, options in enumerate([
    {}, dict(only_for=("cpu", "cuda")), dict(only_for=["cpu"]), dict(except_for="cuda"),
    dict(except_for=["meta"], allow_xpu=True), dict(include_lazy=True),
]):
    class Base(TestCase if n % 2 else unittest.TestCase):
        __test__ = True
        def test_inherited(self): note(self, {})
    few = define(f"Few{n}", "Base", ON_DEVICES[:2], 0)
    instantiate_device_type_tests(few, globals(), **options)
del few

def flat(suite):
    for test in suite:
        yield from flat(test) if isinstance(test, unittest.TestSuite) else [test]

answer = {}
for test in flat(unittest.defaultTestLoader.loadTestsFromModule(sys.modules[__name__])):
    test.run(result := unittest.TestResult())
    kinds = [k for k in ("errors", "failures", "skipped", "expectedFailures") if getattr(result, k)]
    answer[test.id()] = [*kinds, seen.get(test.id())]
"""

NAMES = """
import importlib, re, torch
from PACKAGE import common_device_type, common_distributed, common_dtype, common_utils

def public(module):
    return {k: v for k, v in vars(module).items() if not k.startswith("_") and callable(v)}

groups = {}
for name, function in public(common_dtype).items():
    if re.search("types|^highest", name):
        takes = [torch.bool] * name.endswith(("_and", "custom_types"))
        takes += ["cuda"] * name.startswith(("highest", "get_all_math"))
        found = function(*takes)
        groups[name] = str(sorted(map(str, found)) if "mps" in name else found)
pairs = getattr(common_dtype, "float_to_corresponding_complex_type_map", None)
groups |= {real: str(twin) for real, twin in (pairs or {}).items()}
newer = ["bcomplex32"] * hasattr(torch, "bcomplex32")
for flag in "half bfloat16 bool complex complex32 qint".split() + newer:
    for value in (False, True):
        groups[flag, value] = str(common_dtype.get_all_dtypes(**{f"include_{flag}": value}))

class Seeded(common_utils.TestCase):
    def test_it(self):
        import numpy, random
        drawn.extend([torch.rand(1).item(), random.random(), numpy.random.rand()])

drawn = []
Seeded("test_it").run()
flags = "SEED FILE_SCHEMA IS_LINUX IS_MACOS IS_WINDOWS IS_X86 TEST_ACL TEST_CUDA TEST_NUMPY"
answer = {
    "dtypes": {str(k): v for k, v in groups.items()},
    "families": [n for n in public(common_device_type)
                 if re.match("skip[A-Z]|only|dtypes|expectedFailure|.*Override", n)],
    "same": {
        "drawn": drawn,
        "flags": [getattr(common_utils, name) for name in flags.split()],
        "codes": {k: v.exit_code for k, v in common_distributed.TEST_SKIPS.items()},
        "numpy": {str(k): str(v) for k, v in common_utils.torch_to_numpy_dtype_dict.items()},
    },
}
"""


class TestAssertEqual(unittest.TestCase):
    def test_random_pairs_get_the_same_verdict(self):
        theirs, ours = on_both_sides(EQUALITY)
        differing = [old for old, new in zip(theirs, ours, strict=True) if old != new]
        self.assertEqual(differing[:10], [], f"{len(differing)} differ")
        self.assertGreater(min(Counter(verdict for verdict, _ in ours).values()), 2500)


@slow_tier
class TestIds(unittest.TestCase):
    maxDiff = 4000

    def test_decorator_stacks_give_the_same_ids_arguments_and_verdicts(self):
        theirs, ours = on_both_sides(IDS)
        self.assertEqual(sorted(theirs.keys() - ours.keys())[:10], [])
        self.assertEqual(sorted(ours.keys() - theirs.keys())[:10], [])
        differing = {k: (theirs[k], ours[k]) for k in theirs if theirs[k] != ours[k]}
        self.assertEqual(list(differing.items())[:10], [])
        self.assertGreater(len(ours), 3000)
        kinds = {kind for *found, _ in ours.values() for kind in found}
        self.assertEqual(kinds, {"skipped", "expectedFailures"})


class TestNames(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.theirs, cls.ours = on_both_sides(NAMES)

    @slow_tier
    def test_every_group_of_dtypes(self):
        self.assertGreater(len(self.theirs["dtypes"]), 30)
        for name, group in self.theirs["dtypes"].items():
            self.assertEqual(self.ours["dtypes"].get(name), group, name)

    def test_the_families_of_decorators_are_whole(self):
        # The first goes with `@ops`; the others are only imported there, from `common_utils`.
        foreign = re.compile("skipOps|skipCUDANonDefaultStreamIf|skipIfTorchDynamo")
        lacking = set(self.theirs["families"]) - set(self.ours["families"])
        self.assertEqual([name for name in lacking if not foreign.match(name)], [])
        self.assertGreater(len(self.theirs["families"]), 50)

    def test_the_seed_the_flags_and_the_exit_codes(self):
        theirs, ours = self.theirs["same"], self.ours["same"]
        self.assertEqual(len(ours["drawn"]), 3)
        for key in ("drawn", "flags", "numpy"):
            self.assertEqual(ours[key], theirs[key])
        self.assertLessEqual(theirs["codes"].items(), ours["codes"].items())
