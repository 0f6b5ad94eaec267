"""Each need of `@requires`, just met and just missed."""

import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import torch

from test._execution.support import Accelerator, machine
from torchtestkit._base.errors import UsageError
from torchtestkit._execution.requirements import unmet
from torchtestkit._variants.marks import requires
from torchtestkit._variants.variant import Variant

GPU = Accelerator(number=2, memory=10**9, compute=(8, 0), lacks=(torch.double,))


def missing(on=None, gpus=(GPU,), **needs):
    with machine(*gpus):
        return "\n".join(unmet(requires(**needs), Variant(device=on)))


class TestNeeds(unittest.TestCase):
    def test_torch(self):
        self.assertEqual(missing(torch=">=2"), "")
        self.assertEqual(missing(torch="<2"), f"needs torch<2; found {torch.__version__}")

    def test_modules(self):
        self.assertEqual(missing(module=["os", "os.path"]), "")
        for name in ("nobody_has_it", "nobody_has_it.part", "json.nobody_has_it"):
            self.assertEqual(missing(module=["os", name]), f"needs the module {name}; found none")

    def test_a_module_that_is_there_but_broken_is_an_error(self):
        with tempfile.TemporaryDirectory() as folder, mock.patch.object(sys, "path", [folder]):
            Path(folder, "nobody_has_it_all.py").write_text("import nobody_has_it")
            self.assertRaises(ModuleNotFoundError, missing, module="nobody_has_it_all")

    def test_backends(self):
        with mock.patch("torch.distributed.is_backend_available", lambda name: name == "gloo"):
            self.assertEqual(missing(backend="GLOO"), "")
            for backend in ("nccl", "cpu:gloo,cuda:nccl"):
                self.assertRegex(missing(backend=backend), "^needs the nccl backend; [^\n]*$")
        with mock.patch("torch.distributed.is_available", lambda: False):
            self.assertRegex(missing(backend="mpi"), "^[^\n]* without torch.distributed$")

    def test_a_misspelt_backend_is_no_reason_to_skip(self):
        for backend in ("glooo", "undefined"):
            self.assertRaises(UsageError, missing, backend=backend)

    def test_device_count_and_capability(self):
        for on in ("cuda", None):  # A test with no device asks about the run's accelerator.
            for needs, text in [
                ({"device_count": 2}, ""),
                ({"device_count": 3}, "needs 3 cuda devices; found 2"),
                ({"capability": (8, 0)}, ""),
                ({"capability": (7, 5)}, ""),
                ({"capability": (8, 6)}, "needs compute capability (8, 6); found (8, 0) on cuda"),
            ]:
                self.assertEqual(missing(on, **needs), text, (on, needs))
        self.assertIn("found none on cuda", missing("cuda", [Accelerator()], capability=(1, 0)))

    def test_a_variant_asks_about_its_own_device(self):
        gpus = GPU, Accelerator("xpu")
        self.assertEqual(missing("xpu", gpus, device_count=2), "needs 2 xpu devices; found 1")
        self.assertEqual(missing("cpu", gpus, device_count=9, capability=(99, 0)), "")

    def test_with_no_accelerator(self):
        self.assertEqual(missing(None, (), device_count=1), "needs an accelerator; found none")
        self.assertEqual(missing(None, (), module="os"), "")

    def test_dtypes(self):
        self.assertEqual(missing("cuda", dtype=torch.half), "")
        self.assertIn("needs torch.float64", missing("cuda", dtype=(torch.half, torch.double)))
        self.assertEqual(missing(None, dtype=torch.double), "")

    def test_memory(self):
        self.assertEqual(missing("cuda", memory="1GB"), "")
        self.assertEqual(
            missing("cuda", memory="1.5GB"), "needs 1.5 GB of cuda memory; found 1.0 GB free"
        )
        self.assertEqual(
            missing("cuda", [Accelerator()], memory="2MB"),
            "needs 2.0 MB of cuda memory; cannot measure it here",
        )
