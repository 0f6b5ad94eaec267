"""What works on sim, and what it refuses. The samples hold the assertions."""

import re
import unittest
from pathlib import Path

import torch

from test._devices.support import SimScenario, needs_sim
from test.support import posix_only

IMPORTS = """
        import copy, ctypes, gc, io, pickle, threading
        import torch.nn.functional as F
        from torch import nn
"""


@posix_only
class TestInOneProcess(SimScenario):
    env = {"TORCHTESTKIT_DEVICES": "sim", "TORCHTESTKIT_COMPILE_BACKEND": "aot_eager"}
    source = f"""{IMPORTS}
        @torch.library.custom_op("sample::shift", mutates_args=(), device_types="cpu")
        def shift(x: torch.Tensor, by: torch.Tensor) -> torch.Tensor:
            return x + by

        shift.register_autograd(lambda ctx, grad: (grad, None))

        @torch.library.custom_op("sample::for_cuda", mutates_args=(), device_types="cuda")
        def for_cuda(x: torch.Tensor) -> torch.Tensor:
            return x.clone()

        MODULES = dict(
            conv=lambda: nn.Sequential(nn.Conv1d(3, 3, 2), nn.BatchNorm1d(3), nn.MaxPool1d(2)),
            lstm=lambda: nn.LSTM(4, 4, 2),
            gru=lambda: nn.GRU(4, 4, bias=False),
            encoder=lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0),
        )

        class Values(DeviceTestCase):
            @parametrize("kind", MODULES)
            @parametrize("options", [dict(), dict(fused=True)], ids=["plain", "fused"])
            def test_training(self, device, kind, options):
                models, x = [MODULES[kind]().double()], torch.randn(2, 3, 4).double()
                models.append(copy.deepcopy(models[0]).to(device))
                for model, place in zip(models, ("cpu", device)):
                    optimizer = torch.optim.AdamW(model.parameters(), eps=1e-3, **options)
                    for _ in range(2):
                        model(x.to(place))[0].pow(3).sum().backward()
                        optimizer.step()
                self.assertTrue(all(p.is_sim for p in models[1].parameters()))
                self.assertEqual(models[1].state_dict(), models[0].state_dict())

            def test_attention_is_the_cpus_to_the_bit(self):
                x, mask = self.make_tensor(2, 2, 5, 8), torch.ones(5, 5).tril().bool()
                attend = lambda x: F.scaled_dot_product_attention(x, x, x, mask.to(x.device))
                self.assertEqual(attend(x), attend(x.cpu()), atol=0, rtol=0)

            def test_cudas_exceptions_to_the_rule(self, device):
                x = torch.arange(3.0, device=device)
                self.assertEqual(torch.tensor(2.0) * x, [0.0, 2, 4])
                x[torch.tensor([0])] = torch.tensor(7.0)
                x[1:] = torch.ones(2)
                self.assertEqual(x[torch.tensor([True, False, True])], [7.0, 1])

            def test_host_side_errors_spare_the_device(self, device):
                x, index = torch.ones(3, device=device), torch.zeros(1, dtype=int, device=device)
                self.assertRaises(IndexError, lambda: x[3])
                self.assertRaises(IndexError, x.index_select, 1, index)
                self.assertRaises(RuntimeError, x.gather, 0, index.float())

            def test_numbers_in_place_of_tensors(self, device):
                for x in (torch.arange(3), torch.arange(3.0).half(), torch.tensor(3).byte()):
                    for call in (lambda x: 2.5 * x, lambda x: x % 2, lambda x: 2**x):
                        self.assertEqual(call(x.to(device)), call(x))

            def test_foreach_checks_each_pair(self):
                here, there, host = (torch.ones(2, device=d) for d in ("sim:0", "sim:1", "cpu"))
                torch._foreach_add_([here, there, host], [here, there, host])
                self.assertEqual([here, there, host], [[2.0, 2]] * 3)
                self.assertEqual(torch._foreach_neg([there])[0].device, there.device)
                for other in (there, host):
                    with self.assertRaisesRegex(RuntimeError, "same device"):
                        torch._foreach_add_([here], [other])

            def test_foreach_in_place_is_noticed(self):
                x = self.make_tensor(2, requires_grad=True)
                torch._foreach_mul_([(y := x.exp()).detach()], 2)
                self.assertRaisesRegex(RuntimeError, "modified by an inplace", y.sum().backward)
                with torch.inference_mode():
                    frozen = x + 1
                self.assertRaisesRegex(RuntimeError, "inference", torch._foreach_neg_, [frozen])

            def test_views_follow_a_resize(self, device):
                x = torch.zeros(2, device=device)
                view = x[:1]
                torch.ones(1000, out=x.resize_(0))
                self.assertEqual((x.sum(), view), (1000.0, [1.0]))

            def test_tensors_on_two_devices_compare_by_value(self):
                x, y = torch.ones(2, device="sim:0"), torch.ones(2, device="sim:1")
                self.assertEqual(x, y)
                self.assertNotEqual(x, y * 2)
                self.assertRaises(AssertionError, self.assertEqual, x, y, exact_device=True)

            def test_conjugate_views(self, device):
                x = torch.tensor([1j], device=device).conj()
                self.assertEqual([x.cpu(), x.clone(), x.imag + 0], [[-1j], [-1j], [-1.0]])

            def test_copies_keep_their_device_and_sharing(self):
                x = torch.zeros(2, device="sim:1")
                torch.save([x, x[1:]], file := io.BytesIO())
                file.seek(0)
                for whole, part in (copy.deepcopy([x, x[1:]]), torch.load(file)):
                    whole += 1
                    self.assertEqual((part.device, part, x), (x.device, [1.0], [0.0, 0]))

            def test_tied_weights_stay_tied(self, device):
                model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
                model[1].weight = model[0].weight
                self.assertIs(model.to(device)[0].weight, model[1].weight)

            def test_a_custom_operator(self, device):
                x = torch.ones(2, device=device, requires_grad=True)
                (y := shift(x, torch.ones(2))).sum().backward()
                self.assertEqual((y.device, y, x.grad), (x.device, [2.0, 2], [1.0, 1]))

            def test_inference_tensors(self):
                x = self.make_tensor(2)
                with torch.inference_mode():
                    y = x + 1
                self.assertEqual((y.is_inference(), (x + 1).is_inference()), (True, False))

            def test_the_hosts_modes_stay_out(self):
                x = self.make_tensor(2, 2)
                with torch.autocast("cpu"), torch.device("meta"):
                    y = x @ x
                self.assertEqual(y, x.cpu() @ x.cpu())

            def test_autocast_with_a_scaler(self, device):
                model, scaler = nn.Linear(2, 2, device=device), torch.amp.GradScaler("sim")
                with torch.autocast("sim"):
                    y = model(torch.full((2,), 9.0, device=device))
                    self.assertEqual([y.dtype, y.softmax(0).dtype], [torch.half, torch.float])
                    self.assertEqual(torch.dot(y, y.float()).dtype, torch.float)
                scaler.scale(y.sum()).backward()
                scaler.step(torch.optim.SGD(model.parameters()))
                scaler.update()
                self.assertEqual(scaler.get_scale(), 2**15)  # The gradients overflowed.

        class Backward(DeviceTestCase):
            def test_across_devices_from_a_thread(self):
                x = torch.ones(2, device="sim:1", requires_grad=True)
                thread = threading.Thread(target=(3 * x).to("sim:0").sum().backward)
                thread.start()
                thread.join()
                self.assertEqual(x.grad, [3.0, 3])

            def test_a_hook_that_raises(self):
                x = self.make_tensor(2, requires_grad=True)
                x.register_hook(lambda grad: 1 / 0)
                self.assertRaises(ZeroDivisionError, (x * x).sum().backward)

            def test_a_ctrl_c_while_torch_asks_for_the_device(self):
                # This hook has no Python frame, so the signal is still pending when it returns.
                as_hook = ctypes.PYFUNCTYPE(None, ctypes.py_object)
                interrupt = as_hook(("PyErr_SetInterrupt", ctypes.pythonapi))
                x = self.make_tensor(2, requires_grad=True)
                (y := x + 1).register_hook(interrupt)
                self.assertRaises(KeyboardInterrupt, y.sum().backward)

            def test_a_signal_at_any_moment(self):
                x = self.make_tensor(2, requires_grad=True)
                before = signal.signal(signal.SIGALRM, signal.default_int_handler)
                self.addCleanup(signal.signal, signal.SIGALRM, before)
                self.assertIs(signal.getsignal(signal.SIGALRM), signal.default_int_handler)
                for n in range(800):  # About one in 100 falls due where C++ cannot unwind.
                    with self.assertRaises(KeyboardInterrupt):
                        signal.setitimer(signal.ITIMER_REAL, 1e-5 + n * 1e-6)
                        for _ in range(10_000):
                            (x.t() * 2).sum().backward()

        class Indices(DeviceTestCase):
            def test_1_the_current_one_is_used(self):
                first = torch.ones(1, device="sim")
                torch.accelerator.set_device_index(1)
                made = [
                    torch.ones(1, device="sim"), torch.tensor([1], device="sim"), first.to("sim"),
                    nn.Linear(1, 1).to("sim").weight, first.cpu().sim(),
                    first.to("sim", torch.half),
                ]
                self.assertEqual([x.device.index for x in (first, *made)], [0] + [1] * 6)
                self.assertIs(first.to("sim:0"), first)

            def test_2_and_is_restored(self):
                with torch.sim.device(1):
                    self.assertEqual(torch.accelerator.current_device_index(), 1)
                self.assertEqual(torch.ones(1).to("sim").device.index, 0)

        class Memory(DeviceTestCase):
            def test_is_counted_per_storage_and_device(self):
                from torchtestkit._devices import KNOWN

                gc.collect()
                each, whole = torch.sim.memory_allocated, KNOWN["sim"].allocated
                count = lambda: torch.tensor([each(0), each(1), whole()])
                before = count()
                x = torch.ones(100, device="sim:1")
                view, y = x[1:], torch.ones(10, device="sim:0").add_(1).resize_(20)
                del x
                self.assertEqual(count() - before, [80, 400, 480])
                del view, y  # With no help from the collector.
                self.assertEqual(count(), before)

            def test_peak(self, device):
                torch.accelerator.reset_peak_memory_stats()
                before = torch.accelerator.max_memory_allocated()
                torch.ones(100, device=device)
                self.assertEqual(torch.accelerator.max_memory_allocated() - before, 400)

        class Random(DeviceTestCase):
            def test_the_seed_guard_reaches_it(self, device):
                drawn = torch.rand(4, device=device)
                torch.manual_seed(1234)
                self.assertEqual(torch.rand(4, device=device), drawn)

            def test_it_leaves_the_hosts_stream_alone(self, device):
                state, x = torch.get_rng_state(), torch.rand(99, device=device)
                self.assertNotEqual(F.dropout(x), F.dropout(x))
                self.assertEqual(torch.get_rng_state(), state)

            def test_a_generator(self, device):
                generator, state = torch.Generator(device).manual_seed(5), torch.sim.get_rng_state()
                twin = pickle.loads(pickle.dumps(generator))
                self.assertEqual((twin.device, twin.initial_seed()), (torch.device(device), 5))
                draw = lambda source: torch.randn(4, device=device, generator=source)
                self.assertEqual(first := draw(generator), draw(twin))
                self.assertNotEqual(draw(generator), first)
                self.assertEqual(torch.sim.get_rng_state(), state)
                for any_kind in (generator, torch.default_generator, torch.Generator()):
                    self.assertIsInstance(any_kind, torch.Generator)

            def test_checkpointing_replays_dropout(self, device):
                from torch.utils.checkpoint import checkpoint

                x = torch.ones(99, device=device, requires_grad=True)
                (y := checkpoint(F.dropout, x, use_reentrant=True)).sum().backward()
                self.assertEqual(x.grad, y)

        class Compiled(DeviceTestCase):
            @always_compile
            def test_a_variant(self, device):
                x = self.make_tensor(3, requires_grad=True)
                torch.rand(3, device=device, generator=torch.Generator(device).manual_seed(1))
                x.sin().sum().backward()
                self.assertEqual(x.grad, x.cos())

            def test_the_default_backend(self):
                x = self.make_tensor(3)
                compiled = torch.compile(lambda x: x.sin() + 1, fullgraph=True)
                self.assertEqual(compiled(x), x.sin() + 1)

        class Limits(DeviceTestCase):
            def test_sparse(self):
                with self.assertRaises(RuntimeError):  # Which must not take a limit for a pass.
                    self.make_tensor(2).to_sparse()

            def test_moved_sparse(self, device): torch.eye(2).to_sparse_csr().to(device)
            def test_quantized(self):
                torch.quantize_per_tensor(self.make_tensor(2), 1, 0, torch.qint8)
            def test_nested(self): torch.nested.nested_tensor([self.make_tensor(2)]).sin()
            def test_cuda_kernel(self): for_cuda(self.make_tensor(2))
            def test_timing(self): torch.sim.Event().elapsed_time(torch.sim.Event())
    """

    def test_values(self):
        self.check_all_pass("Values")

    def test_backward(self):
        self.check_all_pass("Backward")

    def test_two_indices(self):
        self.check_all_pass("Indices")

    def test_memory(self):
        self.check_all_pass("Memory")

    def test_random_numbers(self):
        self.check_all_pass("Random")

    def test_compiling(self):
        self.check_all_pass("Compiled")
        self.check("CompiledSIM.test_a_variant_sim_compiled", "pass")

    def test_a_limit_is_a_skip_that_says_so(self):
        for name in ("sparse", "moved_sparse", "quantized", "nested", "cuda_kernel", "timing"):
            self.check(f"LimitsSIM.test_{name}_sim", "skip", "sim does not simulate")


class TestDeviceSideAsserts(SimScenario):
    runners = ("unittest",)
    env = {"TORCHTESTKIT_DEVICES": "sim"}
    source = f"""{IMPORTS}
        BAD = dict(
            index=lambda x, i: x[i],
            index_put=lambda x, i: x.index_put_((i,), -x),
            index_add=lambda x, i: x.index_add(0, i, x),
            gather=lambda x, i: x.gather(0, i),
            scatter=lambda x, i: x.scatter_(0, i, 1.0),
            take=lambda x, i: x.take(i),
            one_hot=lambda x, i: F.one_hot(i, 2),
            bag=lambda x, i: F.embedding_bag(i[None], x[None]),
            target=lambda x, i: F.nll_loss(x.expand(2, 2), i),
            probability=lambda x, i: F.binary_cross_entropy(x + 1, x),
            multinomial=lambda x, i: torch.multinomial(-x, 1),
            explicit=lambda x, i: torch._assert_async(i[0]),
        )

        class A(DeviceTestCase):
            @isolated
            @parametrize("kind", BAD)
            def test_late_and_sticky(self, device, kind):
                x = torch.ones(2, device=device)
                BAD[kind](x, torch.tensor([0, 5], device=device))
                x = x + 1
                for call in (x.cpu, torch.sim.synchronize, torch.accelerator.synchronize, x.neg):
                    self.assertRaisesRegex(torch.AcceleratorError, "device-side assert", call)
                log("late and sticky", kind)

        class B(DeviceTestCase):
            def test_1(self): self.make_tensor(2)
            def test_2(self): self.make_tensor(2)[torch.tensor([2])]
            def test_3(self): log("never")
    """

    def test_they_come_late_and_stay(self):
        kinds = re.findall(r"(\w+)=lambda", self.source)
        self.check_log("late and sticky", kinds)
        for kind in kinds:
            self.check(f"ASIM.test_late_and_sticky_kind_{kind}_sim", "error", "unusable")

    def test_the_health_guard_blames_the_test_that_never_looked(self):
        self.check_all("BSIM.", {"test_1_sim": "pass", "test_2_sim": "error"})
        self.check("BSIM.test_2_sim", "error", "sim device is unusable", "index 2 is out of bounds")
        self.check_log("never", [])


@needs_sim
class TestAutocastLists(unittest.TestCase):
    def test_they_are_cudas(self):
        from torchtestkit._sim import autocast

        header = Path(torch.__path__[0], "include/ATen/autocast_mode.h")
        if not header.exists():
            self.skipTest("this torch ships no headers")
        macros = dict(re.findall(r"(?s)#define AT_FORALL_(\w+)\(_\)(.*?)\n\n", header.read_text()))
        for ours, theirs in (
            (autocast.LOWER_PRECISION, macros["LOWER_PRECISION_FP"]),
            (autocast.FLOAT32, macros["FP32"] + macros["FP32_SET_OPT_DTYPE"]),
            (autocast.WIDEST, macros["PROMOTE"]),
        ):
            names = set(re.findall(r"\b_\((\w+)", theirs))
            self.assertTrue(names)
            self.assertEqual(names - set(ours.split()), set())
