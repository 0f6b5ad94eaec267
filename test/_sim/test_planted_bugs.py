"""Bugs that only a GPU would show. Each passes on cpu, and fails on sim for its own reason."""

from test._devices.support import SimScenario
from test.support import ABSENT, linux_only

MIXED = "Expected all tensors to be on the same device"
ASSERT = "device-side assert triggered"

REASONS = {
    "factory_without_device": MIXED,
    "attribute_that_is_no_buffer": MIXED,
    "layers_in_a_plain_list": MIXED,
    "result_of_to_dropped": MIXED,
    "target_left_on_the_host": MIXED,
    "default_hidden_state": "not at the same device",
    "mask_left_on_the_host": MIXED,
    "optimizer_state_from_before_the_move": MIXED,
    "total_kept_on_the_host": MIXED,
    "checkpoint_mapped_to_the_host": MIXED,
    "gradient_made_on_the_host": "expected device sim:0 but got cpu",
    "host_table_with_device_indices": "indices should be either on cpu",
    "hard_coded_first_device": "sim:1 and sim:0",
    "third_device": "invalid device ordinal",
    "numpy_without_cpu": "can't convert sim:0 device type tensor to numpy",
    "apply_in_python": "only implemented on CPU",
    "lengths_on_the_device": "should be a 1D CPU int64 tensor",
    "pinning_a_device_tensor": "only dense CPU tensors can be pinned",
    "host_generator": "Expected a 'sim' device type for generator",
    "device_generator_for_the_host": "Expected a 'cpu' device type for generator",
    "only_the_hosts_random_state_restored": "AssertionError",
    "golden_random_numbers": "AssertionError",
    "move_taken_for_an_alias": "AssertionError",
    "moved_parameter_is_no_leaf": "non-leaf",
    "device_compared_without_its_index": "AssertionError",
    "autocast_taken_for_bfloat16": "AssertionError",
    "autocast_sum_taken_for_half": "AssertionError",
    "bce_under_autocast": "unsafe to autocast",
    "device_used_in_a_forked_worker": "Cannot re-initialize sim in forked subprocess",
    "unknown_token_caught": ASSERT,
    "bad_label_expected_to_raise": ASSERT,
}
SKIPPED = ["numpy_without_cpu"] if "numpy" in ABSENT else []


@linux_only
class TestPlantedBugs(SimScenario):
    runners = ("unittest",)
    source = """
        import io
        import torch.nn.functional as F
        from torch import nn

        class Double(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: 2 * x)
            backward = staticmethod(lambda ctx, grad: torch.full(grad.shape, 2.0))

        class T(DeviceTestCase):
            def setUp(self):
                self.x = self.make_tensor(2, 3, low=0.1, high=0.9)

            def test_factory_without_device(self):
                self.x + torch.arange(3)

            def test_attribute_that_is_no_buffer(self, device):
                model = nn.Module()
                model.scale = torch.ones(3)
                model.to(device).scale * self.x

            def test_layers_in_a_plain_list(self, device):
                model = nn.Module()
                model.layers = [nn.Linear(3, 3)]
                model.to(device).layers[0](self.x)

            def test_result_of_to_dropped(self, device):
                image = torch.ones(1, 1, 4)
                image.to(device)
                nn.Conv1d(1, 1, 2, device=device)(image)

            def test_target_left_on_the_host(self):
                F.cross_entropy(self.x, torch.tensor([0, 1]))

            def test_default_hidden_state(self, device):
                nn.GRU(3, 2, device=device)(self.x, torch.zeros(1, 2))

            def test_mask_left_on_the_host(self):
                x = self.x[None, None]
                F.scaled_dot_product_attention(x, x, x, torch.ones(2, 2).tril().bool())

            def test_optimizer_state_from_before_the_move(self, device):
                model = nn.Linear(3, 1)
                optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
                for place in ("cpu", device):
                    model.to(place)(self.x.to(place)).sum().backward()
                    optimizer.step()

            def test_total_kept_on_the_host(self):
                total = torch.zeros(())
                total += self.x.sum()

            def test_checkpoint_mapped_to_the_host(self):
                torch.save(self.x, file := io.BytesIO())
                torch.cat([self.x, torch.load(io.BytesIO(file.getvalue()), map_location="cpu")])

            def test_gradient_made_on_the_host(self):
                Double.apply(self.x.requires_grad_()).sum().backward()

            def test_host_table_with_device_indices(self):
                torch.arange(3)[self.x.argmax(1)]

            def test_hard_coded_first_device(self):
                self.x.to(f"{self.device_type}:1") + torch.ones(3, device=f"{self.device_type}:0")

            def test_third_device(self):
                self.x.to(f"{self.device_type}:2")

            @requires(module="numpy")
            def test_numpy_without_cpu(self):
                self.x.numpy()

            def test_apply_in_python(self):
                self.x.apply_(abs)

            def test_lengths_on_the_device(self):
                nn.utils.rnn.pack_padded_sequence(self.x, (self.x > 0).sum(0))

            def test_pinning_a_device_tensor(self):
                list(torch.utils.data.DataLoader(self.x, pin_memory=True))

            def test_host_generator(self, device):
                torch.randn(3, device=device, generator=torch.Generator())

            def test_device_generator_for_the_host(self, device):
                torch.randperm(3, generator=torch.Generator(device))

            def test_only_the_hosts_random_state_restored(self):
                state, first = torch.get_rng_state(), F.dropout(self.x.repeat(9, 9))
                torch.set_rng_state(state)
                self.assertEqual(F.dropout(self.x.repeat(9, 9)), first)

            def test_golden_random_numbers(self, device):
                torch.manual_seed(0)
                self.assertEqual(torch.rand((), device=device), 0.4963, atol=1e-4)

            def test_move_taken_for_an_alias(self):
                self.x.cpu().zero_()
                self.assertEqual(self.x.sum(), 0.0)

            def test_moved_parameter_is_no_leaf(self, device):
                torch.optim.SGD([nn.Parameter(torch.ones(3)).to(device)])

            def test_device_compared_without_its_index(self):
                self.assertEqual(self.x.device, torch.device(self.device_type))

            def test_autocast_taken_for_bfloat16(self):
                with torch.autocast(self.device_type):
                    self.assertTrue((1e3 * self.x @ (1e3 * self.x.T)).isfinite().all())

            def test_autocast_sum_taken_for_half(self):
                with torch.autocast(self.device_type, torch.bfloat16):
                    self.assertEqual((self.x @ self.x.T).sum().dtype, torch.bfloat16)

            def test_bce_under_autocast(self):
                with torch.autocast(self.device_type):
                    F.binary_cross_entropy(self.x, self.x)

            def test_device_used_in_a_forked_worker(self, device):
                move = lambda batch: torch.tensor(batch, device=device).tolist()
                options = {"num_workers": 1, "multiprocessing_context": "fork"}
                list(torch.utils.data.DataLoader([1], collate_fn=move, **options))

            @isolated
            def test_unknown_token_caught(self, device):
                try:
                    nn.Embedding(3, 2, device=device)(torch.tensor([3], device=device))
                except IndexError:
                    pass

            @isolated
            def test_bad_label_expected_to_raise(self, device):
                with self.assertRaises(IndexError):
                    F.cross_entropy(self.x, torch.tensor([0, 3], device=device)).item()
    """

    def test_each_passes_on_cpu(self):
        verdicts = {f"{bug}_cpu": "skip" if bug in SKIPPED else "pass" for bug in REASONS}
        self.check_all("TCPU.test_", verdicts)

    def test_each_fails_on_sim(self):
        for bug, reason in REASONS.items():
            with self.subTest(bug):
                verdict = "failure" if reason == "AssertionError" else "error"
                if bug in SKIPPED:
                    self.skipTest("needs numpy")
                self.check(f"TSIM.test_{bug}_sim", verdict, reason)
