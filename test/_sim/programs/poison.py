"""Memory that was never written shows when it is read. Every test must pass on the simulator."""

import torch

from torchtestkit import FLOAT8, FLOATING, INTEGRAL, DeviceTestCase, devices, dtypes


@devices("cuda", "sim")
class Poison(DeviceTestCase):
    @dtypes(FLOATING, FLOAT8)
    def test_floats_are_nan(self, device, dtype):
        torch.zeros(64, device=device, dtype=dtype)  # The allocator may give this out again.
        x = torch.empty(64, device=device, dtype=dtype)
        strided = torch.empty_strided((2, 2), (1, 3), device=device, dtype=dtype)
        for unwritten in (x, x.new_empty(2), torch.empty_like(x), strided, x.clone().resize_(99)):
            self.assertTrue(unwritten.float().flatten()[-1].isnan())

    @dtypes(INTEGRAL)
    def test_integers_are_large(self, device, dtype):
        self.assertGreater(torch.empty(1, device=device, dtype=dtype).item(), 126)

    def test_a_buffer_that_nothing_initialises(self, device):
        norm = torch.nn.BatchNorm1d(2, device="meta").to_empty(device=device)
        torch.nn.init.ones_(norm.weight)
        self.assertEqual([x.isnan().all() for x in (norm.weight, norm.running_var)], [False, True])

    def test_growing_keeps_what_was_written(self, device):
        self.assertEqual(torch.ones(1, device=device).resize_(2).nan_to_num(7), [1.0, 7.0])
