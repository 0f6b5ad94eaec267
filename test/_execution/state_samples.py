"""A user's tests that change torch's settings. `test_state.py` runs them under `STRICT_STATE`.

They run in the order of their names, in a process that starts without dynamo.
"""

import importlib
import os
import sys
import unittest
import warnings
from unittest import mock

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from torchtestkit import TestCase

backends, modules = torch.backends, torch.nn.modules.module


def validates():
    return torch.distributions.Normal(0.0, 1.0)._validate_args


class A(TestCase):
    """Nothing that these do may import the compiler."""

    def test_1_leaks(self):
        torch._C._set_deterministic_algorithms(True)
        torch.set_printoptions(precision=1)

    def test_2_nothing_was_imported(self):
        assert not {"torch._dynamo", "torch._inductor", "torch._functorch.config"} & {*sys.modules}


class B(TestCase):
    """First imports, made by the test."""

    def test_1_imports_and_leaks(self):
        import torch._dynamo.config
        import torch._inductor.config

        torch._dynamo.config.suppress_errors = True
        torch._dynamo.config.reorderable_logging_functions.add(print)
        torch._inductor.config.triton.cudagraphs = True
        torch.compiler.set_stance("force_eager")

    def test_2_has_the_defaults(self):
        assert not torch._dynamo.config.suppress_errors
        assert print not in torch._dynamo.config.reorderable_logging_functions
        assert not torch._inductor.config.triton.cudagraphs
        assert torch._dynamo.eval_frame._stance.stance == "default"

    def test_3_first_compile(self):
        def imports(x):
            x = x + 1
            torch._dynamo.graph_break()
            importlib.import_module("quiet_library")
            return x + 1

        torch.compile(imports, backend="aot_eager")(torch.ones(2, requires_grad=True))
        assert not validates(), "dynamo no longer turns validation off, so the kit need not mend it"
        compiled = torch._dynamo.convert_frame.input_codes.seen
        assert not [code() for code in compiled if code() and "guards" in code().co_filename]

    def test_4_leaks_validation(self):
        assert validates()
        torch.distributions.Distribution.set_default_validate_args(False)

    def test_5_imports_a_library_and_leaks(self):
        torch._dynamo.config.reorderable_logging_functions.add(len)
        os.environ["BY_THE_TEST"] = "1"
        with backends.mkldnn.flags(enabled=True, allow_tf32=None):
            import loud_library  # noqa: F401

        torch._dynamo.config.recompile_limit = 1

    def test_6_the_library_still_works(self):
        assert torch._dynamo.config.recompile_limit == 99
        assert torch._dynamo.config.reorderable_logging_functions == {abs}
        assert backends.cuda.matmul.allow_tf32 and len(modules._global_forward_hooks) == 1
        assert os.environ["BY_THE_LIBRARY"] and "BY_THE_TEST" not in os.environ
        assert validates() and torch.is_grad_enabled() and not backends.flags_frozen()
        assert not backends.mkldnn.deterministic

    def test_7_an_import_fails(self):
        for name in ("broken_library", "broken_after_an_import"):
            self.assertRaises(ZeroDivisionError, importlib.import_module, name)

    def test_8_only_what_did_import_left_anything(self):
        assert backends.cudnn.enabled and os.environ["BY_A_DEPENDENCY"]

    def test_9_a_warning_names_the_importer(self):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            import old_library  # noqa: F401
        assert [warning.filename for warning in caught] == [__file__]


class C(TestCase):
    """None of these is a leak."""

    def test_config_patch(self):
        with (
            torch._dynamo.config.patch(suppress_errors=True, reorderable_logging_functions={id}),
            torch._inductor.config.patch({"triton.cudagraphs": True}),
            mock.patch.object(torch._dynamo.config, "verbose", True),
        ):
            torch._inductor.config.get_hash()

    def test_flags(self):
        blocks = [backends.cudnn.flags, backends.mkldnn.flags, backends.nnpack.flags]
        blocks += [importlib.import_module("torch.backends.opt_einsum").flags]
        blocks += [lambda: sdpa_kernel([SDPBackend.MATH], set_priority=True)]
        blocks += [lambda: sdpa_kernel(SDPBackend.MATH), torch.autograd.detect_anomaly]
        if hasattr(backends, "fp32_precision"):
            blocks += [lambda: backends.flags("tf32"), lambda: backends.flags("ieee")]
        for block in blocks:
            with block():
                pass

    def test_the_same_value(self):
        torch._dynamo.config.verbose = torch._dynamo.config.verbose
        torch._inductor.config.rocm.arch = list(torch._inductor.config.rocm.arch)
        backends.opt_einsum.enabled = backends.opt_einsum.enabled
        torch.use_deterministic_algorithms(False)
        torch.compiler.set_stance("default")
        torch.set_printoptions(profile="default")

    def test_removed_hooks(self):
        modules.register_module_full_backward_hook(print).remove()
        modules.register_module_forward_hook(print, with_kwargs=True, always_call=True).remove()

    def test_removed_hooks_leave_no_note(self):
        modules.register_module_backward_hook(print).remove()

    def test_what_inductor_puts_in_the_environment(self):
        from torch._inductor.runtime.cache_dir_utils import triton_cache_dir

        os.environ["TRITON_CACHE_DIR"] = triton_cache_dir(0)

    def test_what_inductor_puts_in_the_environment_stays(self):
        assert os.environ["TRITON_CACHE_DIR"].startswith(os.environ["TORCHINDUCTOR_CACHE_DIR"])


class D(TestCase):
    """What a class sets stays for its tests, and frozen flags are put back all the same."""

    @classmethod
    def setUpClass(cls):
        torch._inductor.config.rocm.arch = cls.arch = ["mine"]
        cls.hash = torch._inductor.config.get_hash()
        backends.cudnn.benchmark = True
        backends.disable_global_flags()

    def test_1_leaks(self):
        self.arch.append("more")
        torch._inductor.config.get_hash()
        torch._C._set_cudnn_benchmark(False)

    def test_2_has_the_classes_values(self):
        assert torch._inductor.config.rocm.arch is self.arch and self.arch == ["mine"]
        assert torch._inductor.config.get_hash() == self.hash
        assert backends.cudnn.benchmark and backends.flags_frozen()


class E(unittest.TestCase):
    """Tests that are not the kit's keep what they set."""

    def test_1_sets(self):
        torch._dynamo.config.verbose = True

    def test_2_finds_it(self):
        assert torch._dynamo.config.verbose
        assert "importlib" in importlib._bootstrap._ModuleLockManager.__module__
