"""sim beside the rest of a run: ranks, CPU variants, the examples, and where it cannot go."""

import unittest
from concurrent.futures import ThreadPoolExecutor

from test._devices.support import WITH_SIM, SimScenario, needs_sim
from test.support import ROOT, Project, by_tier, linux_only, run_all, slow_tier

ALL_REDUCE = """
        class Ranks(MultiProcessTestCase):
            def test_all_reduce(self, device):
                x = torch.tensor([1.0], device=self.device_type)
                self.assertEqual(str(x.device), "cpu" if device == "cpu" else f"sim:{self.rank}")
                dist.all_reduce(x)
                self.assertEqual(x, [2.0])
"""


class TestRanks(SimScenario):
    runners = by_tier("pytest", "unittest")
    env = WITH_SIM | {"TORCHTESTKIT_START_METHOD": "fork"}
    source = f"""{ALL_REDUCE}
            def test_other_collectives(self, device):
                x = torch.full((1,), self.rank, device=device)
                both = x.new_empty(2)
                dist.all_gather(list(both.split(1)), x, async_op=True).wait()
                self.assertEqual(both, [0, 1])
                dist.send(x, 0) if self.rank else dist.recv(x, 1)
                dist.barrier()
                self.assertEqualAcrossRanks(x)

            @parametrize("hooked", [False, True])
            def test_ddp(self, device, hooked):
                def average(state, bucket):
                    work = dist.all_reduce(bucket.buffer(), async_op=True)
                    two = torch.full((1,), 2, device=device)
                    return work.get_future().then(lambda done: done.value()[0] / two)

                layer = torch.nn.Linear(1, 1, device=device)
                model = torch.nn.parallel.DistributedDataParallel(
                    layer, gradient_as_bucket_view=True
                )
                if hooked:
                    model.register_comm_hook(None, average)
                for _ in range(2):
                    model.zero_grad()
                    model(torch.full((1,), float(self.rank), device=device)).backward()
                    self.assertEqual(layer.weight.grad, [[0.5]])

        class Apart(MultiProcessTestCase):
            @world_sizes(3)
            def test_many(self): assert self.device in ("cpu", f"sim:{{self.rank}}")

            @devices("sim")
            def test_assert(self):
                if self.rank:
                    self.make_tensor(2)[torch.tensor([2])]
    """

    def test_collectives_and_ddp(self):
        names = "all_reduce", "other_collectives", "ddp_hooked_False", "ddp_hooked_True"
        for device in ("cpu", "sim"):
            self.check_all(f"Ranks{device.upper()}.test_", [f"{n}_{device}" for n in names])

    def test_a_device_for_each_rank(self):
        self.check("ApartSIM.test_many_sim_ws3", "pass")
        self.check("ApartCPU.test_many_cpu_ws3", "pass")

    def test_a_dead_device_in_a_rank(self):
        self.check("ApartSIM.test_assert_sim", "error", "rank 1", "device-side assert")


@slow_tier
class TestModuleThatUsesItAtImport(SimScenario):
    runners = ("pytest",)
    env = {"TORCHTESTKIT_DEVICES": "sim", "TORCHTESTKIT_START_METHOD": "auto"}
    source = f"""{ALL_REDUCE}
        TABLE = torch.ones(2, device="sim")
    """

    def test_its_ranks_are_fresh_interpreters(self):
        self.check("RanksSIM.test_all_reduce_sim", "pass")
        self.assertIn("test_sample.py initialises sim", self.runs[0].output)


@slow_tier
@needs_sim
@linux_only
class TestCpuVariants(unittest.TestCase):
    source = """
        import copy, multiprocessing

        def differentiate():
            torch.ones((), requires_grad=True).backward()

        class A(DeviceTestCase):
            def test_use_the_device_first(self, device):
                x = torch.rand(2, device=device, generator=torch.Generator(device))
                x.requires_grad_().sum().backward()

        @devices("cpu")
        class B(DeviceTestCase):
            def test_random_numbers(self):
                generator = copy.deepcopy(torch.Generator().manual_seed(1))
                log(type(generator), torch.rand(2), torch.randperm(5, generator=generator))

            def test_backward_in_a_forked_child(self):
                child = multiprocessing.get_context("fork").Process(target=differentiate)
                child.start()
                child.join()
                self.assertEqual(child.exitcode, 0)

            def test_a_loader_that_pins(self):
                log(list(torch.utils.data.DataLoader(torch.arange(4), 2, True, pin_memory=True)))

            def test_storages(self):
                log(torch.UntypedStorage([1, 2]).resize_(1).tolist(), torch.ones(1).is_pinned())

            def test_sparse(self): torch.eye(2).to_sparse()
            def test_bad_index(self): torch.ones(2)[torch.tensor([2])]

            def test_fake_world(self):
                with fake_world(rank=1, world_size=4):
                    dist.all_reduce(torch.ones(1))

        @devices("cpu")
        class C(MultiProcessTestCase):
            auto_init = False

            def test_a_group_with_no_backend(self):
                dist.init_process_group()
                dist.all_reduce(x := torch.ones(()))
                dist.barrier()
                self.assertEqual(x, 2.0)
    """

    def test_they_do_the_same_with_and_without_sim(self):
        def run(devices):
            return run_all(self.source, runners=["unittest"], env={"TORCHTESTKIT_DEVICES": devices})

        with ThreadPoolExecutor(2) as pool:
            (alone,), (beside,) = pool.map(run, ["cpu", "cpu,sim"])
        others = {name: verdict for name, verdict in alone.verdicts.items() if verdict != "pass"}
        self.assertEqual((len(alone.verdicts), others), (9, {"BCPU.test_bad_index_cpu": "error"}))
        self.assertEqual({k: v for k, v in beside.verdicts.items() if "CPU." in k}, alone.verdicts)
        self.assertEqual(beside.verdicts["ASIM.test_use_the_device_first_sim"], "pass")
        self.assertEqual(beside.log, alone.log)


@needs_sim
class TestWhereItCannotInstall(unittest.TestCase):
    def test_it_says_why_and_changes_nothing(self):
        source = """
            from torchtestkit._sim import device

            for obstacle in (
                mock.patch.object(torch, "__version__", "2.9.1"),
                mock.patch.object(torch.cuda, "device_count", lambda: 1),
                mock.patch.object(torch._C, "_acc", None),
            ):
                with obstacle, unittest.TestCase().assertRaises(UsageError) as caught:
                    device.register_sim()
                log(caught.exception, hasattr(torch, "sim"))
            torch.utils.rename_privateuse1_backend("npu")

            class T(TestCase): pass
        """
        with Project(source) as project:
            run = project.command(["test_sample.py"], WITH_SIM)
        reasons = "2.10 or later", "would displace cuda", "torch._C._acc.DeviceGuard"
        for line, reason in zip(run.log, reasons, strict=True):
            self.assertRegex(line, f"cannot be installed: .*{reason}.* False$")
        self.assertRegex(run.output, "UsageError: TORCHTESTKIT_DEVICES .* npu has taken it")


@slow_tier
@needs_sim
class TestExamples(unittest.TestCase):
    def test_they_pass_or_say_why_not(self):
        files = {path.name: path.read_text("utf-8") for path in ROOT.glob("examples/test_*.py")}
        env = {"TORCHTESTKIT_DEVICES": "sim", "PYTORCH_TEST_WITH_SLOW": "1"}
        (run,) = run_all(None, runners=["pytest"], files=files, env=env)
        self.assertEqual(run.status, 0, run)
        self.assertEqual(run.verdicts["TestTrainingSIM.test_learns_the_text_sim"], "pass")
        for name, verdict in run.verdicts.items():
            if verdict != "pass":
                self.assertRegex(run.texts[name], "sim does not sim|transformers")
