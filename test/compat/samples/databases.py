"""Uses torch's three databases in the old way."""

import unittest

import torch
from torch.testing._internal.common_device_type import (
    OpDTypes,
    instantiate_device_type_tests,
    onlyCPU,
    ops,
    tol,
    toleranceOverride,
)
from torch.testing._internal.common_dtype import floating_types_and
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import TrainEvalMode, module_db, modules
from torch.testing._internal.common_optimizers import optim_db, optims
from torch.testing._internal.common_utils import TestCase, parametrize, run_tests
from torch.testing._internal.opinfo.core import DecorateInfo, OpInfo, SampleInput

SOME = [op for op in op_db if op.name in ("sqrt", "div", "bitwise_not", "linalg.det")]
MODULES = [info for info in module_db if info.name in ("nn.Linear", "nn.BatchNorm1d")]
LOOSE = toleranceOverride({torch.float32: tol(atol=0.5, rtol=0)})

OFF_BY_A_TENTH = OpInfo(
    "off",
    op=lambda x: x + 0.1,
    dtypes=floating_types_and(torch.float16, torch.bfloat16),
    dtypesIfCUDA=floating_types_and(torch.float16),
    sample_inputs_func=lambda op, device, dtype, grad: [SampleInput(torch.ones(2, dtype=dtype))],
    decorators=[DecorateInfo(LOOSE, "TestEntries", "test_own_rules")],
    skips=[
        DecorateInfo(unittest.skip("own"), "TestEntries", dtypes=[torch.float16]),
        DecorateInfo(unittest.expectedFailure, None, "test_own_rules", dtypes=[torch.float64]),
        DecorateInfo(unittest.skip("another class's"), "Other"),
        DecorateInfo(unittest.skip("another device's"), device_type="cuda"),
    ],
)


class TestEntries(TestCase):
    @ops([OFF_BY_A_TENTH])
    def test_own_rules(self, device, dtype, op):
        for sample in op.sample_inputs(device, dtype):
            self.assertEqual(op(sample.input), sample.input)

    @ops(SOME)
    def test_supported(self, device, dtype, op):
        self.assertIn(dtype, op.supported_dtypes(device))

    @onlyCPU
    @ops(SOME, allowed_dtypes=[torch.float32, torch.bool])
    @parametrize("grad", [False])
    def test_allowed(self, device, dtype, op, grad):
        sample = next(iter(op.sample_inputs(device, dtype, requires_grad=grad)))
        self.assertIsNotNone(op(sample.input, *sample.args, **sample.kwargs))

    @ops(SOME, dtypes=OpDTypes.none)
    def test_none(self, device, op):
        self.assertIn(op, SOME)

    @ops(SOME, dtypes=[torch.int8])
    def test_listed(self, device, dtype, op):
        self.assertIs(dtype, torch.int8)

    @modules(MODULES, allowed_dtypes=[torch.float32])
    def test_modules(self, device, dtype, module_info, training):
        self.assertIs(training, "eval_mode" not in self.id())

    @modules(MODULES, train_eval_mode=TrainEvalMode.eval_only)
    def test_eval(self, device, dtype, module_info, training):
        self.assertFalse(training)

    @optims(optim_db[:2], dtypes=[torch.float64])
    def test_optims(self, device, dtype, optim_info):
        self.assertEqual((dtype, optim_info in optim_db), (torch.float64, True))


for kind in OpDTypes:
    if kind is not OpDTypes.none:

        @ops(SOME, dtypes=kind)
        def test(self, device, dtype, op):
            self.assertIsInstance(dtype, torch.dtype)

        test.__name__ = f"test_kind_{kind.name}"
        setattr(TestEntries, test.__name__, test)

instantiate_device_type_tests(TestEntries, globals())

if __name__ == "__main__":
    run_tests()
