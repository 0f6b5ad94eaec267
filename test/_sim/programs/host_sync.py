"""Checks `assertNoHostSync` on the CPU, the simulator and real GPUs. Every test must pass."""

import torch

from torchtestkit import DeviceTestCase, devices, parametrize

WAITS = {
    "item": lambda x: x[0].item(),
    "truth": lambda x: bool(x[0] > 0),
    "tolist": lambda x: x.tolist(),
    "mask": lambda x: x[x > 0],
    "masked_assignment": lambda x: x.index_put_((x > 0,), x + 1),
    "nonzero": lambda x: x.nonzero(),
    "unique": lambda x: x.unique(),
    "repeats": lambda x: x.repeat_interleave(x.long()),
    "fill_with_a_tensor": lambda x: x.masked_fill(x > 0, x[0]),
    "svd": lambda x: torch.linalg.svd(x[None]),
    "download": lambda x: x.cpu(),
    "upload": lambda x: torch.ones(2).to(x.device),
    "literal": lambda x: torch.tensor([1.0], device=x.device),
    "listed_indices": lambda x: x[[0, 1]],
}


@devices("cpu", "cuda", "sim")
class HostSync(DeviceTestCase):
    @parametrize("kind", WAITS)
    def test_a_wait(self, device, kind):
        x, wait, said = torch.ones(2, device=device), WAITS[kind], None
        try:
            with self.assertNoHostSync():
                wait(x)
        except AssertionError as error:
            said = str(error)
        if device == "cpu":
            self.assertIsNone(said)
        else:
            self.assertIn(f"host_sync.py:{wait.__code__.co_firstlineno},", said or "")
        wait(x)  # The mode has been put back.

    def test_a_step_with_no_wait(self, device):
        model, batch = torch.nn.Linear(2, 2, device=device), torch.ones(3, 2)
        optimizer = torch.optim.Adam(model.parameters())
        with self.assertNoHostSync():
            y = model(batch.to(device, non_blocking=True))
            y[y < 0] = 0
            torch.where(y > 0, y, 0)[torch.arange(2, device=device)].max().backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            y.detach().to("cpu", non_blocking=True)

    def test_other_errors_pass_through(self, device):
        with self.assertRaisesRegex(RuntimeError, "size"), self.assertNoHostSync():
            torch.ones(2, device=device) + torch.ones(3, device=device)
