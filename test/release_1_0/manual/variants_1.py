import torch
from torchtestkit import FLOATING, INTEGRAL, DeviceTestCase, dtypes, parametrize, tolerance, xfail


@dtypes(FLOATING, INTEGRAL)
class TestMean(DeviceTestCase):
    @parametrize("rows,columns", [(1, 3), (8, 64)])
    @xfail("mean needs a floating dtype", raises=RuntimeError, dtype=INTEGRAL)
    @tolerance(atol=0.05, dtype=torch.bfloat16)
    def test_of_a_constant(self, device, dtype, rows, columns):
        x = torch.full((rows, columns), 3, device=device, dtype=dtype)
        self.assertEqual(x.mean(), 3)
