"""A table of features in which every two meet in every way, and a user's file made from it."""

import re
from dataclasses import dataclass

from test._devices.support import WITH_SIM, needs_sim

FACTORS = ("sim", "compiled", "ranks", "given", "subtest", "inline", "isolated", "compat")
TABLE = """
    .    .         .      .      .        .       .         .
    sim  compiled  ranks  given  .        .       .         .
    sim  compiled  .      .      subtest  .       isolated  compat
    sim  .         ranks  .      subtest  inline  .         compat
    .    compiled  .      given  .        inline  isolated  compat
    .    .         ranks  given  subtest  inline  isolated  .
    sim  compiled  .      given  subtest  inline  .         compat
    sim  compiled  ranks  given  subtest  inline  isolated  compat
"""
ROWS = [frozenset(line.split()) - {"."} for line in TABLE.strip().splitlines()]

HAS_SIM = not getattr(needs_sim(lambda: None), "__unittest_skip__", False)
ROWS_HERE = [row for row in ROWS if HAS_SIM or "sim" not in row]
ENV = {"TORCHTESTKIT_COMPILE_BACKEND": "eager", **(WITH_SIM if HAS_SIM else {})}

_HEAD = '''
import contextlib, hypothesis
from hypothesis import given, settings, strategies as st
from torchtestkit.compat import common_distributed, common_utils
from torchtestkit.compat.common_device_type import instantiate_device_type_tests

RUNNER = os.environ.setdefault("RUNNER_PID", str(os.getpid()))

def witness(test, x):
    """Logs what is in force. Each element of `x` is 1, or 10 if compiled, summed over ranks."""
    try:
        test.assertEqual(torch.tensor(torch.nan), torch.tensor(torch.nan))
        is_lenient = True
    except AssertionError:
        is_lenient = False
    found = {
        "sim": x.device.type == "sim",
        "compiled": x[0].item() >= 10,
        "ranks": x[0].item() in (2, 20),
        "given": hypothesis.currently_in_test_context(),
        "apart": str(os.getpid()) != RUNNER,
        "compat": is_lenient,
    }
    name = f"{type(test).__name__}.{test._testMethodName}"
    log(name, *(factor for factor in found if found[factor]))
'''

# A line is kept in the rows that have each word before its bar, and lack each that has a minus.
_CLASS = """
-compat -ranks | class {name}(DeviceTestCase):
-compat ranks  | class {name}(MultiProcessTestCase):
compat -ranks  | class {name}(common_utils.TestCase):
compat ranks   | class {name}(common_distributed.MultiProcContinuousTest):
compat ranks   |     world_size, backend_str = 2, classmethod(lambda cls: "gloo")
               | {tests}
compat         | instantiate_device_type_tests({name}, globals(), only_for="{device}")
"""
_TEST = '''
-compat        |     @devices("{device}")
compiled       |     @always_compile
isolated       |     @isolated
given          |     @settings(max_examples=5, database=None)
given          |     @given(n=st.integers(0, 99))
given          |     def test_{ending}(self, device, n):
-given         |     def test_{ending}(self, device, n=1):
               |         for part in range(2):
subtest        |             with self.subTest(part=part):
-subtest       |             with contextlib.nullcontext():
               |                 x = torch.ones(2, device=device)
               |                 x = x * (10 if torch.compiler.is_compiling() else 1)
ranks          |                 dist.all_reduce(x)
               |                 with self.eager():
               |                     witness(self, x)
               |                     is_last = not dist.is_initialized() or dist.get_rank() == 1
               |                     word = "{word}" if part and n and is_last else "sound"
inline         |                 self.assertExpectedInline(word, """sound""")
-inline        |                 self.assertEqual(word, "sound")
'''
_WORDS = {"passes": "sound", "fails": "planted"}


@dataclass(frozen=True)
class Expected:
    """One variant of a row. A compiled row has an eager twin too."""

    factors: frozenset
    fails: bool

    @property
    def witnessed(self):
        """`subtest` and `inline` show in a failure's text. A rank is isolated already."""
        apart = {"apart"} if self.factors & {"ranks", "isolated"} else set()
        return self.factors - {"subtest", "inline", "isolated"} | apart

    @property
    def texts(self):
        by_factor = {
            "compiled": "Compiled: ",
            "ranks": "rank 1: ",
            "given": "n=1,",  # It has been shrunk.
            "subtest": "part=1",
            "inline": "EXPECTTEST_ACCEPT=1",
            "isolated": "rank 1: " if "ranks" in self.factors else "the isolated process: ",
        }
        return ["planted", *(text for key, text in by_factor.items() if key in self.factors)]


def source_of(rows):
    classes = []
    for row in rows:
        names = {"name": _name(row), "device": _device(row)}
        tests = [_fill(_TEST, row, ending=e, word=word, **names) for e, word in _WORDS.items()]
        classes.append(_fill(_CLASS, row, tests="\n".join(tests), **names))
    return "\n".join([_HEAD, *classes])


def variants_of(rows):
    """By `Class.test`."""
    return {
        f"{_name(row)}{_device(row).upper()}.test_{ending}_{_device(row)}"
        + "_compiled" * ("compiled" in factors): Expected(factors, ending == "fails")
        for row in rows
        for factors in {row, row - {"compiled"}}
        for ending in _WORDS
    }


def _fill(template, row, **values):
    lines = [
        line
        for words, line in re.findall(r"(.*?)\| (.*)", template)
        if all((word.lstrip("-") in row) != word.startswith("-") for word in words.split())
    ]
    return "\n".join(lines).format(**values) + "\n"


def _name(row):
    return "Row" + "".join(factor.title() for factor in FACTORS if factor in row)


def _device(row):
    return "sim" if "sim" in row else "cpu"
