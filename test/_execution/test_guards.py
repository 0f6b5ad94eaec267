import random
import textwrap
import unittest

import torch

import torchtestkit as kit
from test.support import BOTH_RUNNERS, Project, Scenario, linux_only, slow_tier

# A leak, and an expression that would show it.
LEAKS = [
    ("torch.set_default_dtype(torch.float64)", "torch.empty(1).dtype"),
    ("torch.set_default_device('meta')", "torch.empty(1).device"),
    ("torch.device('meta').__enter__()", "torch.empty(1).device"),
    ("torch.set_grad_enabled(False)", "torch.is_grad_enabled()"),
    (
        "kept.append(torch.inference_mode()); kept[-1].__enter__()",
        "torch.is_inference_mode_enabled(), torch.is_grad_enabled()",
    ),
    ("torch.set_anomaly_enabled(True)", "torch.is_anomaly_enabled()"),
    (
        "torch.autocast('cpu', torch.half).__enter__()",
        "torch.is_autocast_enabled('cpu'), torch.get_autocast_dtype('cpu'), nesting()",
    ),
    ("torch.use_deterministic_algorithms(True)", "torch.are_deterministic_algorithms_enabled()"),
    ("torch.set_num_threads(torch.get_num_threads() + 1)", "torch.get_num_threads()"),
    ("cudnn.benchmark = cudnn.deterministic = True", "cudnn.benchmark, cudnn.deterministic"),
    ("cudnn.enabled = cudnn.allow_tf32 = False", "cudnn.enabled, cudnn.allow_tf32"),
    ("torch.set_float32_matmul_precision('medium')", "torch.get_float32_matmul_precision()"),
    ("os.environ['ADDED'] = '1'", "os.environ.get('ADDED'), os.system('test -z \"$ADDED\"')"),
    ("os.environ['TRITON_INTERPRET'] = '1'", "os.environ.get('TRITON_INTERPRET')"),
    ("torch.set_default_device('cpu'); torch.device('meta').__enter__()", "torch.empty(1).device"),
    ("os.environ['HOME'] = '/nowhere'", "os.environ['HOME']"),
    ("del os.environ['PATH']", "os.environ.get('PATH')"),
    ("os.chdir('/')", "os.getcwd()"),
    (
        "dist.init_process_group('gloo', store=dist.HashStore(), rank=0, world_size=1)",
        "dist.is_initialized()",
    ),
]


class TestState(Scenario):
    env = {"HOME": "/somewhere", "GLOO_SOCKET_IFNAME": "lo"}
    source = textwrap.dedent("""
        cudnn, kept, before = torch.backends.cudnn, [], {}

        def nesting():
            torch.autocast_increment_nesting()
            return torch.autocast_decrement_nesting()

        class T(TestCase):
            def setUp(self): pass  # No super().
    """) + "".join(
        f"""
    def test_{n:02}_leaks(self):
        before[{n}] = {probe}
        {leak}
        assert before[{n}] != ({probe})

    def test_{n:02}_next(self):
        assert before[{n}] == ({probe})
        """
        for n, (leak, probe) in enumerate(LEAKS)
    )

    def test_the_next_test_sees_the_old_value(self):
        for n, (leak, _) in enumerate(LEAKS):
            with self.subTest(leak):
                self.check_all(f"T.test_{n:02}_", ["leaks", "next"])


@unittest.skipUnless(hasattr(torch.backends, "fp32_precision"), "needs torch 2.9")
class TestBothSpellingsOfTf32(unittest.TestCase):
    def test_any_mixture_is_restored(self):
        backends, matmul, cudnn = torch.backends, torch.backends.cuda.matmul, torch.backends.cudnn
        newer = [backends, matmul, cudnn, cudnn.conv, cudnn.rnn, backends.mkldnn.matmul]
        flags = [(flag, "fp32_precision", ["ieee", "tf32", "none"]) for flag in newer]
        flags += [(flag, "allow_tf32", [True, False]) for flag in (matmul, cudnn)]
        choices = random.Random(0)

        class Local(kit.TestCase):
            def test_it(self):
                for holder, name, values in choices.choices(flags, k=3):
                    setattr(holder, name, choices.choice(values))

        def read():
            return [getattr(f, name) for f, name, _ in flags], torch.get_float32_matmul_precision()

        before = read()
        for _ in range(300):
            Local("test_it").debug()
            self.assertEqual(read(), before)


SEEDED = """
    import random
    import numpy

    def draw():
        return random.random(), torch.rand(()).item(), numpy.random.rand()

    class T(TestCase):
        @classmethod
        def setUpClass(cls): log("drawn", *draw())

        def setUp(self): self.drawn = draw()  # No super().

        @parametrize("n", [1, 2])
        def test_it(self, n): log("drawn", *self.drawn)

    class U(T): pass

    class Ranks(MultiProcessTestCase):
        def test_it(self): log("drawn", *draw())
"""


class TestSeed(Scenario):
    source = SEEDED
    env = {"TORCHTESTKIT_SEED": "7"}

    def test_the_same_numbers_in_every_test_class_and_rank(self):
        import numpy

        numbers = (
            random.Random(7).random(),
            torch.rand((), generator=torch.Generator().manual_seed(7)).item(),
            numpy.random.RandomState(7).rand(),
        )
        self.check_log("drawn", [" ".join(map(str, numbers))] * 8)


class TestTimeout(Scenario):
    runners = BOTH_RUNNERS
    env = {"TORCHTESTKIT_TIMEOUT": "0.5"}
    source = """
        import threading

        def stuck(event): event.wait()

        class T(TestCase):
            def test_sleeps(self):
                threading.Thread(target=stuck, args=[threading.Event()], daemon=True).start()
                time.sleep(1000)

            def test_retries(self):
                while True:
                    try: time.sleep(1000)
                    except Exception: pass

            def test_swallows(self):
                try: time.sleep(1000)
                except BaseException: pass

            @xfail("no excuse", raises=BaseException)
            def test_xfail(self): time.sleep(1000)

            def test_cleanup(self):
                self.addCleanup(time.sleep, 1000)
                time.sleep(1000)

            def test_subtests(self):
                for n in range(100):
                    with self.subTest(n=n): time.sleep(1000)

            @timeout(100)
            def test_mark_wins(self): time.sleep(0.7)
    """

    def test_it_fails_with_every_stack(self):
        self.check("T.test_sleeps", "failure", "of 0.5 s", "time.sleep(1000)", "in stuck")

    def test_nothing_gets_around_it(self):
        for name in ("retries", "swallows", "xfail", "cleanup", "subtests"):
            self.check(f"T.test_{name}", "failure", "timeout of 0.5 s")

    def test_the_mark_beats_the_switch(self):
        self.check("T.test_mark_wins", "pass")


@linux_only
class TestHardTimeout(Scenario):
    runners = BOTH_RUNNERS
    source = """
        import ctypes

        class T(TestCase):
            @timeout(0.1)
            def test_native(self):
                libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
                libc.pthread_mutex_lock(mutex)
                libc.pthread_mutex_lock(mutex)  # For ever, with the GIL held.
    """

    def test_a_native_hang_ends_the_run_with_its_stack(self):
        for run in self.runs:
            self.assertNotEqual(run.status, 0)
            self.assertIn("T.test_native: The test ran longer", run.output)
            self.assertRegex(run.output, r"test_sample.py\", line \d+ in test_native")
            self.assertIn("in test_native\n    libc.pthread_mutex_lock(mutex)  # For", run.output)


@slow_tier
@linux_only
class TestWokenByTheWatchdog(Scenario):
    source = """
        import ctypes
        from torchtestkit._processes import watchdog

        class T(TestCase):
            @timeout(0.1)
            def test_1_wakes_when_its_stacks_are_asked_for(self):
                signal.pthread_sigmask(signal.SIG_BLOCK, [watchdog.INTERRUPT])
                ctypes.PyDLL(None).sleep(1000)

            def test_2(self): time.sleep(2)
    """

    def test_the_next_test_is_not_killed(self):
        self.check_all("T.test_", {"1_wakes_when_its_stacks_are_asked_for": "failure", "2": "pass"})


class TestLettingGo(Scenario):
    runners = BOTH_RUNNERS
    source = """
        import gc, weakref
        gc.disable()
        watched, kept = {}, []

        def watch(name):
            tensor = torch.ones(1)
            watched[name] = weakref.ref(tensor)
            return tensor

        def fail_with(tensor): raise ValueError

        class A(TestCase):
            def setUp(self):
                kept.append(self)
                self.tensor = watch(self.id())

            def test_passes(self): pass

            def test_fails(self):
                local = watch("local")
                self.assertEqual(local, watch("argument") + 1)

            def test_chained(self):
                try: fail_with(watch("cause"))
                except ValueError as error: raise KeyError from error

            def test_subtest(self):
                with self.subTest(): fail_with(watch("subtest"))

            def test_skips(self):
                local = watch("skip")
                self.skipTest("why")

            @xfail("known")
            def test_xfail(self): fail_with(watch("xfail"))

            def test_z_argument(self): self.assertEqual(watch("last"), [2])

        class B(TestCase):
            def test_it(self):
                log("alive", len(watched), [k for k, ref in watched.items() if ref() is not None])
    """

    def test_no_tensor_outlives_its_test_even_with_no_collector(self):
        self.check_log("alive", ["14 []"])


class TestDebuggerKeepsLocals(unittest.TestCase):
    def test_pytest_pdb(self):
        source = """
            class T(TestCase):
                def test_it(self):
                    local = self.attribute = 20
                    self.fail()
        """
        with Project(source) as project:
            run = project.command("echo 'p local + self.attribute + 2' | python -m pytest --pdb")
        self.assertIn("(Pdb) 42", run.output)
