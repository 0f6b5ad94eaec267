import torch
from torchtestkit import DeviceTestCase, devices, dtypes, slow, xfail


class TestFFT(DeviceTestCase):
    @dtypes(torch.float32, torch.bfloat16)
    @xfail("no kernel", match="Unsupported dtype", dtype=torch.bfloat16)
    def test_round_trip(self):
        x = self.make_tensor(8)
        self.assertEqual(torch.fft.irfft(torch.fft.rfft(x)), x)

    @slow
    @devices("cuda")
    def test_large(self):
        self.assertTrue(torch.fft.rfft(self.make_tensor(2**28)).isfinite().all())
