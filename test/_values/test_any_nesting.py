"""In seeded random nestings, every check notices a changed element, and none fails without one."""

import functools
import random
import unittest

import torch
from torch.distributions import Normal

from test._values.kinds import CONTAINERS, jagged, quantised
from test._values.support import check, ignore_warnings
from test.support import SLOW
from torchtestkit import snapshot
from torchtestkit._numerics.effects import Call
from torchtestkit._values.copies import independent_copy, replace_tensors
from torchtestkit._values.walk import leaves, tensors_in


def optimizer(x):
    made = torch.optim.SGD([weight := torch.nn.Parameter(torch.ones_like(x))], momentum=0.9)
    made.state[weight]["momentum_buffer"] = x
    return made


DIFFERENTIABLE = [
    lambda x: x,
    lambda x: x.t(),
    lambda x: Normal(x, 1.0),
    lambda x: x.to_sparse(),
    lambda x: torch.nested.as_nested_tensor([x[:1], x[1:]], layout=torch.jagged),
]
LEAVES = [*DIFFERENTIABLE, optimizer, jagged, torch.Tensor.to_sparse_csr, quantised]


def nesting(seed, rows, kinds=LEAVES):
    """Puts each of `rows` in a value whose structure depends on the seed alone."""
    rng = random.Random(seed)

    def build(rows, depth):
        if len(rows) == 1 and (depth > 2 or rng.random() < 0.4):
            return rng.choice(kinds)(rows[0])
        cut = rng.randint(1, max(1, len(rows) - 1))
        items = [build(part, depth + 1) for part in (rows[:cut], rows[cut:]) if part]
        return rng.choice(list(CONTAINERS.values()))([*items, rng.choice([1, "a", None])])

    return build(list(rows), 0)


def draw(seed):
    """Returns three small matrices, and the same with one element changed."""
    generator = torch.Generator().manual_seed(seed)
    rows = torch.rand(3, 3, 2, dtype=torch.float64, generator=generator) + 1
    changed = rows.clone()
    changed.view(-1)[seed % rows.numel()] += 0.5
    return rows, changed


def compiled_matches_eager(actual, expected):
    call = Call(lambda: expected, (), {})
    effects = call.effects(lambda function: function)
    check._ttk_compare_effects(call.effects(lambda _: lambda: actual), effects, None, None)


CHECKS = {
    "assertEqual": check.assertEqual,
    "assertMostlyEqual": functools.partial(check.assertMostlyEqual, max_mismatch=0.1),
    "assertSQNR": functools.partial(check.assertSQNR, min_db=60),
    "assertAsAccurate": lambda actual, exact: check.assertAsAccurate(actual, exact, exact),
    "assertCompiledMatchesEager": compiled_matches_eager,
    "snapshot": lambda actual, expected: check.assertEqual(snapshot(actual), snapshot(expected)),
}


class TestAnyNesting(unittest.TestCase):
    def setUp(self):
        ignore_warnings(self)

    def test_checks_that_compare(self):
        for seed in range(100 if SLOW else 36):
            rows, other = draw(seed)
            value, same, changed = (nesting(seed, x.clone()) for x in (rows, rows, other))
            for name, compare in CHECKS.items():
                with self.subTest(name, seed=seed):
                    compare(same, value)
                    self.assertRaises(AssertionError, compare, changed, value)
            with self.subTest("assertNotEqual", seed=seed):
                check.assertNotEqual(changed, value)
                self.assertRaises(AssertionError, check.assertNotEqual, same, value)

    def test_gradcheck_sees_every_output(self):
        for seed in range(12 if SLOW else 5):
            rows, other = draw(seed)
            right = functools.partial(nesting, seed, kinds=DIFFERENTIABLE)

            def wrong(x, right=right, where=rows != other):
                return right(torch.where(where, x.detach(), x))

            with self.subTest(seed=seed):
                check.assertGradcheck(right, rows)
                self.assertRaises(AssertionError, check.assertGradcheck, wrong, rows)

    def test_a_copy_is_equal_and_independent(self):
        for seed in range(100 if SLOW else 36):
            rows, _ = draw(seed)
            value = nesting(seed, rows, DIFFERENTIABLE[:3])
            with self.subTest(seed=seed):
                copied = independent_copy(value)
                self.assertEqual(snapshot(copied), snapshot(value))
                self.assertIs(type(copied), type(value))
                rows += 1
                check.assertEqual(copied, nesting(seed, draw(seed)[0], DIFFERENTIABLE[:3]))

    def test_each_tensor_can_be_replaced_by_its_path(self):
        for seed in range(100 if SLOW else 36):
            value = nesting(seed, draw(seed)[0])
            new = {path: torch.zeros(1) for path in tensors_in(value)}
            with self.subTest(seed=seed):
                replaced = replace_tensors(value, new)
                found = {path: id(x) for path, x in tensors_in(replaced).items()}
                self.assertEqual(found, {path: id(x) for path, x in new.items()})
                every = {id(x) for _, x in leaves(replaced) if isinstance(x, torch.Tensor)}
                self.assertEqual(every, set(found.values()))
