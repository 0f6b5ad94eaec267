"""A large sample is compared part by part, and gets the verdict that the whole would get."""

from unittest import mock

import torch

import torchtestkit as kit
from test._suites.support import InProcess
from test._suites.test_kernels import suite_of
from torchtestkit._numerics import numbers
from torchtestkit._suites.operators import calls, parts

ROWS, SHAPES = 32, ((32, 8), (8,))


def scaled(x, weight):
    return x.softmax(1) * weight


def spoiled(x, row, *, value=1.0, slope=1.0):
    """Multiplies the values or the gradient of one row."""
    here = (torch.arange(len(x)) == row % len(x)).view(-1, *[1] * (x.dim() - 1))
    return torch.where(here, (x * value).detach() + (x - x.detach()) * slope, x)


class TestParts(InProcess):
    def setUp(self):
        for module, name, value in [
            (parts, "LARGE", 100),
            (parts, "_MOST_PARTS", 4),
            (numbers, "_BLOCK", 100),
            (calls, "_SMALL", 100),
        ]:
            patch = mock.patch.object(module, name, value)
            patch.start()
            self.addCleanup(patch.stop)

    def test_the_reference_never_gets_the_whole_in_float64(self):
        rows = set()

        def reference(x, weight):
            rows.update([len(x)] if x.dtype == torch.float64 else [])
            return scaled(x, weight)

        suite = kit.dtypes(torch.float32, torch.bfloat16)(suite_of(scaled, reference, SHAPES))
        for dtype in (torch.float32, torch.bfloat16):
            for rule in ("matches_reference", "gradients", "storage_offset"):
                self.check(suite, rule, "pass", dtype=dtype)
        self.assertEqual(rows, {ROWS // 4})

    def test_a_mistake_in_any_part_or_in_a_shared_input_fails(self):
        for row in (0, 13, -1):
            for rule, op in [
                ("matches_reference", lambda x, w, n=row: spoiled(scaled(x, w), n, value=1.01)),
                ("gradients", lambda x, w, n=row: scaled(spoiled(x, n, slope=1.01), w)),
                ("gradients", lambda x, w, n=row: scaled(x, spoiled(w, n, slope=1.01))),
            ]:
                self.check(suite_of(op, scaled, SHAPES), rule, "failure")

    def test_zeros_do_not_pass_for_tiny_values(self):
        suite = suite_of(lambda x: x * 0, lambda x: x * 1e-9, SHAPES[:1])
        self.check(suite, "matches_reference", "failure")

    def test_rows_that_the_reference_mixes_are_not_cut(self):
        def in_eights(x):
            return x.view(-1, 8, 8).softmax(1).view(x.shape)

        for op, verdict in ((lambda x: x.softmax(0), "pass"), (in_eights, "failure")):
            suite = suite_of(op, lambda x: x.softmax(0), SHAPES[:1])
            for rule in ("matches_reference", "gradients"):
                self.check(suite, rule, verdict)

    def test_a_layout_that_is_misread(self):
        def ignores_strides(x):
            return x.as_strided(x.shape, (x.size(1), 1)) * 2

        suite = suite_of(ignores_strides, shapes=SHAPES[:1])
        self.check(suite, "noncontiguous_inputs", "failure", "transposed")

    def test_opcheck_finds_a_fake_kernel_that_is_wrong_for_the_whole_alone(self):
        @torch.library.custom_op("test_large_samples::twice", mutates_args=())
        def twice(x: torch.Tensor) -> torch.Tensor:
            return x * 2

        suite = suite_of(twice, shapes=SHAPES[:1], differentiable=False)
        twice.register_fake(lambda x: x * 2 if len(x) < ROWS else x[1:] * 2)
        self.check(suite, "opcheck", "failure", "test_faketensor")
        twice.register_fake(lambda x: x * 2)
        self.check(suite, "opcheck", "pass")
