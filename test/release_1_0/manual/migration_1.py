import torch
from torchtestkit.compat.common_device_type import dtypes, instantiate_device_type_tests
from torchtestkit.compat.common_utils import TestCase, parametrize, run_tests


class TestRelu(TestCase):
    @dtypes(torch.float32, torch.int64)
    @parametrize("size", [1, 3])
    def test_clamps(self, device, dtype, size):  # TestReluCPU.test_clamps_size_3_cpu_int64
        x = -torch.ones(size, device=device, dtype=dtype)
        self.assertEqual(x.relu(), [0] * size)


instantiate_device_type_tests(TestRelu, globals())

if __name__ == "__main__":
    run_tests()
