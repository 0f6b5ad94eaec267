import unittest

import torch

import torchtestkit as kit
from test.support import Scenario


class TestOnMockedAccelerators(Scenario):
    env = {"TORCHTESTKIT_DEVICES": None}
    source = """
        def touches(name, value):
            def touch(*args):
                log("touched", name, running)
                return value
            return touch

        running = False
        torch.cuda.device_count = torch.xpu.device_count = torch.mps.device_count = lambda: 1
        torch.cuda.is_available = touches("is_available", True)
        torch.cuda.is_bf16_supported = touches("bf16", False)
        torch.cuda.get_device_capability = touches("capability", (7, 5))
        torch.xpu.get_device_properties = touches("properties", mock.Mock(has_fp64=False))

        def setUpModule():
            global running
            running = True

        class T(DeviceTestCase):
            @classmethod
            def setUpClass(cls): log("class", cls.__name__, cls.device, cls.device_type)

            @dtypes(d for d in (torch.float32, torch.float64, torch.bfloat16))
            def test_dtypes(self, device): self.assertEqual(device, self.device)

            @dtypes(torch.int8, cuda=(torch.int16, torch.int32))
            @devices("cpu", "cuda")
            def test_override(self): pass

            @requires(capability=(8, 0))
            @devices("cpu", "cuda")
            def test_capability(self): pass

            @requires(device_count=2)
            @devices("cuda")
            def test_count(self): pass

        class Ranks(MultiProcessTestCase):
            @devices("cuda", "mps")
            def test_it(self): pass
    """

    def test_a_class_per_device(self):
        expected = ["TCPU cpu cpu", "TCUDA cuda:0 cuda", "TXPU xpu:0 xpu", "TMPS mps:0 mps"]
        self.check_log("class", expected)

    def test_a_dtype_that_a_device_lacks_is_a_skip(self):
        lacks = {"cpu": None, "cuda": "bfloat16", "xpu": "float64", "mps": "float64"}
        for device, lacking in lacks.items():
            dtypes = ("float32", "float64", "bfloat16")
            expected = {dtype: "skip" if dtype == lacking else "pass" for dtype in dtypes}
            self.check_all(f"T{device.upper()}.test_dtypes_{device}_", expected)
        self.check("TMPS.test_dtypes_mps_float64", "skip", "does not support torch.float64")

    def test_dtypes_per_device(self):
        self.check_all("TCPU.test_override_cpu_", ["int8"])
        self.check_all("TCUDA.test_override_cuda_", ["int16", "int32"])
        self.check_all("TXPU.test_override", [])

    def test_needs(self):
        self.check("TCPU.test_capability_cpu", "pass")
        self.check("TCUDA.test_capability_cuda", "skip", "(8, 0); found (7, 5)")
        self.check("TCUDA.test_count_cuda", "skip", "needs 2 cuda devices; found 1")

    def test_ranks_need_a_gpu_each_and_a_backend(self):
        self.check("RanksCUDA.test_it_cuda", "skip", "needs 2 cuda devices, one per rank; found 1")
        self.check("RanksMPS.test_it_mps", "skip", "no collective backend")

    def test_collection_touches_no_device(self):
        for run in self.runs:
            touches = [line.split()[-1] for line in run.log if line.startswith("touched")]
            self.assertEqual(set(touches), {"True"}, run.log)


class TestMakeTensor(unittest.TestCase):
    def setUp(self):
        @kit.devices("cpu")
        class Local(kit.DeviceTestCase):
            @kit.dtypes(torch.float64)
            def test_it(self):
                pass

        self.make = Local("test_it_cpu_float64").make_tensor

    def test_shapes(self):
        for shape, expected in [((), ()), ((2, 3), (2, 3)), (([2, 0],), (2, 0))]:
            made = self.make(*shape)
            self.assertEqual((made.shape, made.dtype), (expected, torch.float64))

    def test_options(self):
        made = self.make(50, dtype=torch.half, low=1, high=2, requires_grad=True)
        self.assertTrue(made.is_leaf and made.requires_grad and made.dtype == torch.half)
        self.assertTrue(((made >= 1) & (made <= 2)).all())

    def test_a_dtype_by_position(self):
        with self.assertRaisesRegex(kit.UsageError, "Write dtype=torch.float16"):
            self.make(2, 3, torch.half)

    def test_gaps_survive_the_move_to_a_device(self):
        made = self.make(3, 4, device="meta", noncontiguous=True)
        self.assertTrue(made.is_meta and not made.is_contiguous())
