import torch
from hypothesis import given, strategies as st
from torchtestkit import DeviceTestCase, dtypes


class TestSort(DeviceTestCase):
    @dtypes(torch.int64, torch.float32)
    @given(values=st.lists(st.integers(-99, 99)))
    def test_sorts(self, device, dtype, values):
        x = torch.tensor(values, device=device, dtype=dtype)
        self.assertEqual(x.sort().values, sorted(values))
