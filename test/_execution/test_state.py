"""Each of torch's global settings is put back after a test, and named under `STRICT_STATE`."""

import contextlib
import importlib
import sys
import unittest
import warnings
from pathlib import Path
from unittest import mock

import torch
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend
from torch.utils._python_dispatch import BaseTorchDispatchMode, is_in_torch_dispatch_mode

import torchtestkit as kit
from test._execution.support import verdict_of
from test.support import BOTH_RUNNERS, Scenario, by_tier, slow_tier
from torchtestkit._execution.guards.state import changes, configs, flags

STRICT = {"TORCHTESTKIT_STRICT_STATE": "1"}


class TestAUsersFile(Scenario):
    runners = by_tier(*BOTH_RUNNERS)
    env = STRICT | {"TORCHINDUCTOR_CACHE_DIR": "a_relative_cache", "TRITON_CACHE_DIR": None}
    files = {
        "test_sample.py": Path(__file__).with_name("state_samples.py").read_text(encoding="utf-8"),
        "quiet_library.py": "",
        "old_library.py": "import warnings; warnings.warn('old', stacklevel=2)",
        "broken_library.py": "import torch; torch.backends.cudnn.enabled = False; 1 / 0",
        "broken_after_an_import.py": "import dependency; 1 / 0",
        "dependency.py": "import os; os.environ['BY_A_DEPENDENCY'] = '1'",
        "loud_library.py": """
            import os, torch
            os.environ["BY_THE_LIBRARY"] = "1"
            torch._dynamo.config.recompile_limit = 99
            torch._dynamo.config.reorderable_logging_functions.add(abs)
            torch.backends.cuda.matmul.allow_tf32 = True
            torch.backends.mkldnn.deterministic = True
            torch.nn.modules.module.register_module_forward_hook(lambda *_: None)
            torch.set_grad_enabled(False)
            torch.backends.disable_global_flags()
        """,
    }

    def check_leaks(self, name, *leaks):
        self.check(name, "failure", *leaks)
        for run in self.runs:
            found = {line.strip("E ") for line in run.texts[name].splitlines() if "left as" in line}
            self.assertEqual(len(found), len(leaks), found)

    def test_only_the_tests_that_leak_fail(self):
        for run in self.runs:
            self.assertEqual(len(run.verdicts), 22, run)
            failed = {name for name, verdict in run.verdicts.items() if verdict != "pass"}
            self.assertEqual(failed, {name for name in run.verdicts if "leaks" in name}, run)

    def test_a_module_that_the_test_imports_goes_back_to_its_defaults(self):
        self.check_leaks(
            "B.test_1_imports_and_leaks",
            "torch._dynamo.config.suppress_errors was False, and was left as True",
            "reorderable_logging_functions was set(), and was left as {<built-in function print>}",
            "torch._inductor.config.triton.cudagraphs was False, and was left as True",
            "torch.compiler.set_stance was DynamoStance(stance='default'",
        )

    def test_a_test_is_blamed_for_its_own_changes_and_not_for_an_imports(self):
        self.check_leaks(
            "B.test_5_imports_a_library_and_leaks",
            "recompile_limit was 99, and was left as 1",
            "reorderable_logging_functions was {<built-in function abs>}, and was left as",
            "os.environ['BY_THE_TEST'] was None",
        )

    def test_validation_is_excused_only_for_dynamos_first_use(self):
        self.check_leaks("B.test_4_leaks_validation", "validate_args was True, and was left as F")

    def test_a_change_in_place_and_a_frozen_flag(self):
        self.check_leaks(
            "D.test_1_leaks",
            "rocm.arch was ['mine'], and was left as ['mine', 'more']",
            "torch.backends.cudnn.benchmark was True, and was left as False",
        )


@slow_tier
class TestCompilingIsNoLeak(Scenario):
    env = STRICT | {"TORCHTESTKIT_COMPILE": "both", "TORCHTESTKIT_COMPILE_BACKEND": "inductor"}
    source = """
        def step(model): model(torch.ones(2, 2)).sin().sum().backward()

        class T(TestCase):
            @never_compile("it compiles by itself")
            def test_1_plain(self): step(torch.compile(torch.nn.Linear(2, 2)))

            def test_2_variant(self): step(torch.nn.Linear(2, 2))

            @never_compile("it is about eager code")
            def test_3_op_db(self):
                from torch.testing._internal.common_methods_invocations import op_db

            @never_compile("it is about eager code")
            def test_4_later(self):
                self.assertRaises(ValueError, torch.distributions.Normal, 0.0, -1.0)
                torch.backends.cudnn.enabled = True
    """

    def test_inductor_and_op_db(self):
        names = ["1_plain", "2_variant", "2_variant_compiled", "3_op_db", "4_later"]
        self.check_all("T.test_", names)


kept = []  # A context manager that is collected may undo itself.


def enter(manager):
    kept.append(manager)
    manager.__enter__()


def pack(tensor):
    return tensor


backends, hooks = torch.backends, torch.nn.modules.module
optimizers = sys.modules["torch.optim.optimizer"]
NAMES = globals() | {"cuda": backends.cuda, "ser": torch.serialization, "native": torch._C}
NAMES |= {"forward_ad": forward_ad, "is_in_torch_dispatch_mode": is_in_torch_dispatch_mode}

# What a failure names, a leak, and an expression that shows the leak.
LEAKS = [
    ("flash_sdp_enabled", "cuda.enable_flash_sdp(False)", "cuda.flash_sdp_enabled()"),
    ("mkldnn.enabled", "backends.mkldnn.enabled = False", "backends.mkldnn.enabled"),
    ("mha", "backends.mha.set_fastpath_enabled(False)", "backends.mha.get_fastpath_enabled()"),
    ("priority", "native._set_sdp_priority_order([0, 1, 2, 3, 4])", "priority()"),
    (
        "opt_einsum.strategy",
        "backends.opt_einsum.strategy = 'greedy'",
        "backends.opt_einsum.strategy, 'strategy' in vars(backends.opt_einsum)",
    ),
    ("flags_frozen() was False", "backends.disable_global_flags()", "backends.flags_frozen()"),
    (
        "swap_module_params",
        "torch.__future__.set_swap_module_params_on_conversion(True)",
        "torch.__future__.get_swap_module_params_on_conversion()",
    ),
    (
        "overwrite_module_params",
        "torch.__future__.set_overwrite_module_params_on_conversion(True)",
        "torch.__future__.get_overwrite_module_params_on_conversion()",
    ),
    (
        "_global_forward_hooks",
        "hooks.register_module_forward_hook(lambda module, args, result: result * 0)",
        "torch.nn.Identity()(1)",
    ),
    (
        "_global_parameter_registration_hooks",
        "hooks.register_module_parameter_registration_hook(print)",
        "len(hooks._global_parameter_registration_hooks)",
    ),
    (
        "_global_optimizer_post_hooks",
        "optimizers.register_optimizer_step_post_hook(print)",
        "len(optimizers._global_optimizer_post_hooks)",
    ),
    ("precision was 4", "torch.set_printoptions(precision=1)", "str(torch.tensor(0.123))"),
    ("warn_always", "torch.set_warn_always(True)", "torch.is_warn_always_enabled()"),
    ("flush_denormal", "torch.set_flush_denormal(True)", "repr(torch.tensor(1e-40).mul(1).item())"),
    ("default dtype", "torch.set_default_tensor_type(torch.DoubleTensor)", "torch.empty(1).dtype"),
    (
        "warn_only",
        "native._set_deterministic_algorithms(True, warn_only=True)",
        "torch.get_deterministic_debug_mode()",
    ),
    (
        "check_nan",
        "torch.set_anomaly_enabled(False, False)",
        "torch.is_anomaly_check_nan_enabled()",
    ),
    ("dispatch modes", "enter(BaseTorchDispatchMode())", "is_in_torch_dispatch_mode()"),
    ("dispatch modes", "enter(torch._subclasses.FakeTensorMode())", "type(torch.ones(1))"),
    (
        "saved tensors hooks was None",
        "for _ in 'ab': enter(torch.autograd.graph.saved_tensors_hooks(pack, pack))",
        "native._autograd._top_saved_tensors_default_hooks(True)",
    ),
    (
        "hooks are disabled",
        "enter(torch.autograd.graph.disable_saved_tensors_hooks('no'))",
        "native._autograd._saved_tensors_hooks_is_enabled()",
    ),
    ("forward AD level", "forward_ad.enter_dual_level()", "forward_ad._current_level"),
    ("forward grad", "native._set_fwd_grad_enabled(False)", "native._is_fwd_grad_enabled()"),
    ("hub", "torch.hub.set_dir('elsewhere')", "torch.hub.get_dir()"),
    ("safe_globals", "ser.add_safe_globals([pack])", "pack in ser.get_safe_globals()"),
    ("compute_crc32", "ser.set_crc32_options(False)", "ser.get_crc32_options()"),
    ("fx.config", "torch.fx.config.verbose_progress = True", "torch.fx.config.verbose_progress"),
    (
        "set_logs",
        "torch._logging.set_logs(autograd=10)",
        "importlib.import_module('logging').getLogger('torch.autograd').level",
    ),
]
if len(backends.quantized.supported_engines) > 1:
    leak = "backends.quantized.engine = other_engine()"
    LEAKS += [("quantized.engine was '", leak, "backends.quantized.engine")]
if sys.platform == "linux":
    leak = "torch.multiprocessing.set_sharing_strategy('file_system')"
    LEAKS += [("sharing_strategy", leak, "torch.multiprocessing.get_sharing_strategy()")]
if hasattr(backends, "python_native"):
    leak = "backends.python_native.disable_operations('topk')"
    LEAKS += [("op_symbols", leak, "backends.python_native.is_operation_disabled('topk')")]
if hasattr(torch.compiler, "set_default_backend"):
    leak = "torch.compiler.set_default_backend('eager')"
    LEAKS += [("default_backend", leak, "torch.compiler.get_default_backend()")]

NAMES["priority"] = torch._C._get_sdp_priority_order
NAMES["other_engine"] = lambda: min(
    {*backends.quantized.supported_engines} - {backends.quantized.engine, "none"}
)


def another(value):
    """Returns a value of the same kind that a flag's setter accepts, or `None` for no flag."""
    if members := getattr(type(value), "__members__", None):
        return next(each for each in members.values() if each != value and each.name != "Default")
    if isinstance(value, tuple):
        return (False, False)
    if isinstance(value, bool):
        return not value
    return {"auto": "native", "warn": "nothing", 0: 1, 10: 11}.get(value)


def can_be_set(read, write, value):
    """Some flags stay as they are on a build or a processor that lacks their feature."""
    before = read()
    with warnings.catch_warnings(), contextlib.suppress(RuntimeError, TypeError):
        warnings.simplefilter("ignore")
        try:
            flags._call(write, value)
            return read() == value != before
        finally:
            flags._call(write, before)
    return False


class TestEachSetting(unittest.TestCase):
    def setUp(self):
        importlib.import_module("torch.backends.opt_einsum")
        thawed = {"__allow_nonbracketed_mutation_flag": True}  # Another test may import `op_db`.
        patch = mock.patch.dict(vars(getattr(backends, "m", backends)), thawed)
        patch.start()
        self.addCleanup(patch.stop)

    def check(self, name, leak, read):
        before, left = read(), []

        def leaks(test):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                leak()
            left.append(read())

        for strict, verdict in ((True, "failure"), (False, "pass")):
            told, text = verdict_of(leaks, strict_state=strict)
            self.assertEqual((told, name in text), ([verdict], strict), text)
            self.assertNotEqual(left.pop(), before)
            self.assertEqual(read(), before)

    def test_through_the_public_calls(self):
        for name, leak, probe in LEAKS:
            with self.subTest(leak):
                self.check(name, lambda: exec(leak, NAMES), lambda: eval(probe, NAMES))  # noqa: B023

    def test_every_flag_in_the_tables(self):
        checked = 0
        for name, getter, setter in flags.rows():
            read, write = getattr(torch._C, getter, None), getattr(torch._C, setter, None)
            if read and write and can_be_set(read, write, value := another(read())):
                checked += 1
                with self.subTest(name):
                    said = f"{name} was {read()!r}, and was left as {value!r}"
                    self.check(said, lambda: flags._call(write, value), read)  # noqa: B023
        self.assertGreater(checked, 25)

    def test_the_blas_library(self):
        read, write = backends.cuda.preferred_blas_library, torch._C._set_blas_preferred_backend
        kinds = torch._C._BlasBackend.__members__.values()
        others = [kind for kind in kinds if can_be_set(read, write, kind)]
        if not others or torch.version.hip:
            self.skipTest("this build has only one, or must start its GPU to say which")
        self.check("preferred_blas_library", lambda: write(others[0]), read)

    def test_a_mode_that_was_open_before_the_test_stays_open(self):
        with BaseTorchDispatchMode():
            self.check(
                "dispatch modes",
                lambda: enter(torch._subclasses.FakeTensorMode()),
                lambda: (type(torch.ones(1)), torch._C._len_torch_dispatch_stack()),
            )

    def test_the_order_that_a_gpu_chose_for_attention_stays(self):
        read, write = torch._C._get_sdp_priority_order, torch._C._set_sdp_priority_order
        self.addCleanup(write, read())
        chosen = [int(SDPBackend.CUDNN_ATTENTION), 1, 2, 0, 4]
        self.check("priority", lambda: write(chosen), read)
        with mock.patch.multiple(torch.cuda, is_initialized=lambda: True, synchronize=mock.Mock()):
            told, text = verdict_of(lambda test: write(chosen), strict_state=True)
        self.assertEqual((told, read()), (["pass"], chosen), text)

    def test_a_config_is_read_only_after_a_write(self):
        verdict_of(lambda test: None)
        with mock.patch.object(configs._Module, "_current", side_effect=LookupError("was read")):
            self.assertEqual(verdict_of(lambda test: None), (["pass"], ""))
            torch.compiler.config.job_id = torch.compiler.config.job_id
            self.assertIn("was read", verdict_of(lambda test: None)[1])

    def test_a_test_inside_a_test(self):
        class Inner(kit.TestCase):
            def test_it(self):
                torch.set_printoptions(precision=1)

        def outer(test):
            torch.set_printoptions(precision=2)
            Inner("test_it").run()

        told, text = verdict_of(outer, strict_state=True)
        self.assertEqual(told, ["failure"])
        self.assertIn("precision was 4, and was left as 2", text)


class TestReplay(unittest.TestCase):
    def test_only_the_change_is_carried_over(self):
        start = {"list": [1, 9], "set": {1, 9}, "gone": 0, "same": 9}
        end = {"list": [1, 9, 2], "set": {2, 9}, "new": 0, "same": 9}
        onto = {"list": [1], "set": {1}, "gone": 0, "same": 0}
        expected = {"list": [1, 2], "set": {2}, "new": 0, "same": 0}
        self.assertEqual(changes.replay(start, end, onto), expected)
