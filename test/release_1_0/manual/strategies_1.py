import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchtestkit import DeviceTestCase, dtypes
from torchtestkit.strategies import broadcastable_shapes, tensors


class TestMaximum(DeviceTestCase):
    @dtypes(torch.bfloat16, torch.int32)
    @settings(max_examples=20)
    @given(data=st.data())
    def test_is_symmetric(self, device, dtype, data):
        shapes = data.draw(broadcastable_shapes(2))
        x, y = (data.draw(tensors(dtype, shape, device=device)) for shape in shapes)
        self.assertEqual(torch.maximum(x, y), torch.maximum(y, x), equal_nan=True)
