"""A user's file: every optimizer of `torch.optim`."""

from functools import partial

import torch
from torch import optim

from torchtestkit import OptimizerTestCase, dtypes, tolerance, xfail


@dtypes(torch.float32, torch.bfloat16, torch.float16, torch.float64)
class Suite(OptimizerTestCase):
    __test__ = False


def suite(name, make, **members):
    members |= {"make_optimizer": lambda self, params: make(params), "__module__": __name__}
    globals()[f"Test{name}"] = type(f"Test{name}", (Suite,), members)


for name in ("ASGD", "Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "RAdam"):
    suite(name, getattr(optim, name))
suite("RMSprop", optim.RMSprop)
suite("SGD", optim.SGD)
if hasattr(optim, "Muon"):  # From torch 2.9.
    suite("Muon", optim.Muon)
suite("Rprop", optim.Rprop, exemptions={"scheduler_is_obeyed": "lr is only its first step size"})
suite(
    "LBFGS",
    partial(optim.LBFGS, max_iter=3),
    exemptions={
        "groups_are_obeyed": "it takes one group",
        "added_group_is_obeyed": "it takes one group",
        "none_gradients_are_skipped": "it takes None for zeros, and its history moves them",
        "deepcopy_is_exact": "a copy lacks its list of parameters, and cannot step",
    },
)
suite("SparseAdam", optim.SparseAdam, sparse_gradients=True)
suite("Nesterov", partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.1))
suite(
    "Foreach",
    partial(optim.Adam, amsgrad=True, foreach=True),
    make_reference=lambda self, params: optim.Adam(params, amsgrad=True, foreach=False),
)


class TestFused(Suite):
    def make_optimizer(self, params):
        return optim.AdamW(params, lr=0.01, fused=True)

    def make_reference(self, params):
        return optim.AdamW(params, lr=0.01)

    @tolerance(atol=5e-3, dtype=torch.float16)  # Each of 20 steps may round 2.5e-4 differently.
    def test_matches_reference(self):
        super().test_matches_reference()


class TestNAdam(Suite):
    def make_optimizer(self, params):
        return optim.NAdam(params)

    @xfail("loading casts its float32 mu_product to the parameter's dtype", dtype=torch.float64)
    def test_resuming_is_exact(self):
        super().test_resuming_is_exact()
