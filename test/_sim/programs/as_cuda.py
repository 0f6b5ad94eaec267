"""What code that spells "cuda" expects of a machine with two GPUs. Every test must pass.

These are plain `unittest` tests, and nothing here imports the kit.
"""

import copy
import io
import pickle
import threading
import unittest
import warnings

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

FIRST, SECOND = torch.device("cuda:0"), torch.device("cuda", 1)
two_gpus = unittest.skipUnless(torch.cuda.device_count() > 1, "needs two GPUs")


def in_a_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


class Spellings(unittest.TestCase):
    def test_ways_to_the_first_device(self):
        host = torch.ones(2)
        with torch.device("cuda"):
            by_default = torch.ones(2)
        for x in (
            host.cuda(),
            host.to("cuda"),
            host.to(0),
            host.to(torch.device("cuda")),
            host.type("torch.cuda.FloatTensor"),
            host.type(torch.cuda.FloatTensor),
            host.type_as(by_default),
            torch.ones(2, device=0),
            torch.tensor([1.0, 1], device="cuda"),
            torch.cuda.FloatTensor([1, 1]),
            by_default.new([1, 1]),
        ):
            self.assertEqual(
                (x.device, x.is_cuda, x.is_cpu, x.get_device()), (FIRST, True, False, 0)
            )
            self.assertEqual(repr(x), "tensor([1., 1.], device='cuda:0')")
            self.assertEqual(x.type(), "torch.cuda.FloatTensor")
            self.assertIsInstance(x, torch.cuda.FloatTensor)
            self.assertIs(x.cuda(), x)
        self.assertFalse(host.is_cuda)

    @two_gpus
    def test_the_second_device(self):
        with torch.cuda.device(1):
            made = [torch.ones(1).cuda(), torch.ones(1, device="cuda"), nn.Linear(1, 1).cuda().bias]
            self.assertEqual(in_a_thread(torch.cuda.current_device), 0)
        made += [torch.ones(1).cuda(1), torch.ones(1, device=1), torch.ones(1).to("cuda:1")]
        self.assertEqual({x.device for x in made}, {SECOND})
        with self.assertRaisesRegex(RuntimeError, "same device.*cuda:[01] and cuda:[01]"):
            made[0] + torch.ones(1).cuda()

    def test_what_a_gpu_refuses(self):
        x = torch.ones(2).cuda()
        self.assertRaisesRegex(TypeError, "can't convert cuda:0 device type", x.numpy)
        self.assertRaisesRegex(RuntimeError, "invalid device ordinal", x.to, "cuda:99")
        self.assertRaisesRegex(RuntimeError, "cannot pin", x.pin_memory)
        self.assertRaises(torch.cuda.OutOfMemoryError, x.new_empty, 1 << 40)
        self.assertRaises(torch.cuda.OutOfMemoryError, x.expand(1 << 50, 2).neg)

    def test_hooks_and_threads(self):
        class Seeing(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                return x.clone()

            @staticmethod
            def backward(ctx, grad):
                seen.append((grad.is_cuda, grad.device))
                return grad + torch.ones(2, device="cuda")

        x, seen = torch.ones(2, device="cuda", requires_grad=True), []
        x.register_hook(lambda grad: grad.cpu().cuda())
        in_a_thread(Seeing.apply(x).sum().backward)
        self.assertEqual((seen, x.grad.tolist()), ([(True, FIRST)], [2, 2]))

    def test_saving_and_loading(self):
        torch.save({"x": torch.ones(2).cuda(), "y": torch.ones(2)}, file := io.BytesIO())
        for location, wanted in (
            (None, ["cuda:0", "cpu"]),
            ("cpu", ["cpu", "cpu"]),
            ("cuda", ["cuda:0", "cuda:0"]),
            (FIRST, ["cuda:0", "cuda:0"]),
            ({"cuda:0": "cpu"}, ["cpu", "cpu"]),
            (lambda storage, tag: storage.cuda(0), ["cuda:0", "cuda:0"]),
        ):
            file.seek(0)
            loaded = torch.load(file, map_location=location).values()
            self.assertEqual([(str(x.device), x.sum()) for x in loaded], [(w, 2) for w in wanted])
        for twin in (copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))):
            self.assertTrue(twin(nn.LSTM(2, 2).cuda()).weight_hh_l0.is_cuda)

    def test_generators(self):
        generator = torch.Generator("cuda").manual_seed(1)
        torch.cuda.manual_seed(1)
        state = torch.cuda.get_rng_state_all()
        drawn = torch.rand(3, device="cuda", generator=generator).tolist()
        with torch.random.fork_rng(devices=[0]):
            self.assertEqual(torch.rand(3, device="cuda").tolist(), drawn)
        self.assertEqual(torch.rand(3, device="cuda").tolist(), drawn)
        torch.cuda.set_rng_state_all(state)
        self.assertEqual(torch.rand(3, device="cuda").tolist(), drawn)
        self.assertEqual((generator.device.type, torch.cuda.initial_seed()), ("cuda", 1))
        self.assertEqual((len(state[0]), generator.get_offset() > 0), (16, True))
        generator.set_offset(0)
        self.assertEqual(torch.rand(3, device="cuda", generator=generator).tolist(), drawn)
        self.assertRaises(RuntimeError, torch.rand, 1, device="cuda", generator=torch.Generator())

    def test_properties(self):
        properties = torch.cuda.get_device_properties("cuda")
        self.assertEqual(torch.cuda.get_device_capability(), (properties.major, properties.minor))
        self.assertEqual(torch.cuda.get_device_name(0), properties.name)
        self.assertLessEqual(torch.cuda.mem_get_info()[0], properties.total_memory)
        self.assertEqual(torch.accelerator.current_accelerator(), torch.device("cuda"))
        self.assertTrue(torch.cuda.is_bf16_supported() and torch.backends.cuda.is_built())
        self.assertRegex(torch.version.cuda, r"\d+\.\d+")


class Training(unittest.TestCase):
    def test_autocast(self):
        x = torch.ones(2, 2, device="cuda")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            contexts = torch.autocast("cuda"), torch.cuda.amp.autocast(dtype=torch.bfloat16)
            for context, dtype in zip(contexts, (torch.half, torch.bfloat16), strict=True):
                with context:
                    self.assertEqual([(x @ x).dtype, (x @ x).sum().dtype], [dtype, torch.float])
                    self.assertTrue(
                        torch.is_autocast_enabled() and torch.is_autocast_enabled("cuda")
                    )
                    self.assertEqual(torch.get_autocast_gpu_dtype(), dtype)
        self.assertFalse(torch.is_autocast_enabled())

    def test_optimizers_with_a_scaler(self):
        ends = []
        for options in ({}, {"foreach": False}, {"fused": True}, {"capturable": True}):
            torch.manual_seed(0)
            model = nn.Sequential(nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.Linear(3, 1)).cuda()
            optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, eps=1e-2, **options)
            scaler, x = torch.amp.GradScaler(init_scale=4), torch.randn(4, 2, 3, device="cuda")
            for _ in range(2):
                with torch.autocast("cuda"):
                    loss = model(x).square().mean()
                scaler.scale(loss).backward()
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), 1)
                scaler.step(optimizer)
                scaler.update()
            ends.append(model[2].weight)
        for end in ends[1:]:
            torch.testing.assert_close(end, ends[0], atol=1e-2, rtol=0)

    def test_checkpointing_replays_dropout_and_autocast(self):
        for is_reentrant in (False, True):
            x = torch.eye(9, device="cuda", requires_grad=True)
            with torch.autocast("cuda"):
                y = checkpoint(lambda x: F.dropout(x.detach() @ x), x, use_reentrant=is_reentrant)
            y.diag().sum().backward()
            self.assertEqual(x.grad.tolist(), y.tolist())

    @two_gpus
    def test_data_parallel(self):
        model, x = nn.Linear(2, 1).cuda(), torch.ones(5, 2)
        y = nn.DataParallel(model, [0, 1])(x)
        y.sum().backward()
        self.assertEqual((y.device, model.bias.grad.item()), (FIRST, 5))

    def test_a_lazy_module(self):
        self.assertTrue(nn.LazyLinear(1).cuda()(torch.ones(2).cuda()).is_cuda)

    def test_half_precision_that_the_cpu_lacks(self):
        x = torch.ones(1, 1, 2, 2, 2, device="cuda").half()
        y = F.avg_pool3d(x, 2)
        self.assertEqual((y.dtype, y.item()), (torch.half, 1))
        self.assertEqual(torch.histc(torch.arange(4, device="cuda"), 2).tolist(), [2, 2])

    def test_integers_that_cuda_lacks(self):
        x = torch.ones(2, 2, dtype=torch.long, device="cuda")
        self.assertRaisesRegex(RuntimeError, "not implemented for 'Long'", torch.mm, x, x)

    def test_a_chosen_attention_kernel(self):
        x = torch.ones(1, 1, 8, 8, device="cuda")
        with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
            torch.testing.assert_close(F.scaled_dot_product_attention(x, x, x), x)

    def test_operators_with_a_cuda_kernel_in_python(self):
        library = torch.library.Library("as_cuda", "DEF")
        library.define("twice(Tensor x) -> Tensor")
        library.impl("twice", lambda x: x * 2, "CUDA")
        library.impl("twice", lambda x: x * 0, "CPU")

        @torch.library.custom_op("as_cuda::thrice", mutates_args=(), device_types="cuda")
        def thrice(x: torch.Tensor) -> torch.Tensor:
            return x * 3

        self.assertEqual(thrice(torch.ops.as_cuda.twice(torch.ones(1).cuda())).item(), 6)

    def test_transformer_inference_with_padding(self):
        layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
        model, x = nn.TransformerEncoder(layer, 1).eval(), torch.ones(1, 3, 8)
        with torch.no_grad():
            torch.testing.assert_close(model(x), model.cuda()(x.cuda()).cpu(), atol=1e-2, rtol=0)

    def test_scripted_and_compiled(self):
        def shift(x):
            return x + torch.ones(2, device="cuda") if x.device.type == "cuda" else x

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            script = torch.jit._script.script  # It has no public name in torch 2.16.
            twins = script(shift), torch.compile(shift, backend="eager", fullgraph=True)
        for twin in twins:
            self.assertEqual(twin(torch.ones(2).cuda()).tolist(), [2, 2])

    def test_profiling(self):
        with torch.profiler.profile() as profile, torch.cuda.nvtx.range("step"):
            torch.ones(2, device="cuda").sin()
        self.assertIn("aten::sin", profile.key_averages().table())


class Resources(unittest.TestCase):
    def test_memory_statistics(self):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        x = torch.ones(100, device="cuda")
        self.assertEqual(torch.cuda.memory_stats()["allocated_bytes.all.current"], before + 512)
        del x
        self.assertEqual(torch.cuda.memory_allocated(), before)
        self.assertEqual(torch.cuda.max_memory_allocated(), before + 512)
        self.assertGreater(torch.cuda.memory_reserved(), before)
        self.assertIn("Allocated memory", torch.cuda.memory_summary())

    def test_pinned_memory(self):
        for x in (
            torch.ones(2).pin_memory(),
            torch.empty(2, pin_memory=True),
            torch.tensor([1], pin_memory=True),
            torch.rand_like(torch.ones(2), pin_memory=True),
            next(iter(torch.utils.data.DataLoader([1, 2], pin_memory=True))),
        ):
            self.assertEqual([y.is_pinned() for y in (x, x[:1], x.clone())], [True, True, False])

    def test_streams_and_events(self):
        side, (start, end) = torch.cuda.Stream(priority=-1), (torch.cuda.Event(True) for _ in "se")
        with torch.cuda.stream(side):
            start.record()
            self.assertEqual(torch.cuda.current_stream(), side)
            end.record()
        end.synchronize()
        self.assertGreaterEqual(start.elapsed_time(end), 0)
        self.assertEqual(torch.cuda.current_stream(), torch.cuda.default_stream())
        self.assertEqual((side.device, side.priority), (FIRST, -1))
        self.assertIsInstance(side, torch.Stream)
        self.assertEqual(torch.cuda.Stream(-1).device, FIRST)
