"""Walks the installed torch, and fails if it has a setting that the kit knows nothing about.

To mend a failure, track the setting in `guards/state/`, or give the reason not to in `UNTRACKED`.
"""

import ast
import fnmatch
import importlib
import re
import sys
import unittest
import warnings
from pathlib import Path

import torch
from torch.utils._config_module import ConfigModule

from test._execution.support import verdict_of
from torchtestkit._execution.guards import state
from torchtestkit._numerics import precision

TORCH = Path(torch.__file__).parent
WRITES = re.compile(r"(^|_)(set(_|[A-Z])|(enable|disable|override)_)")

UNTRACKED = {
    "It changes one object, and is no setting of the process": """
        _set_conj _set_neg _set_tensor_metadata _set_value_trace _set_*_mutable_data_ptr
        _jit_pass_* _functionalize_set_* _set_worker_* _set_thread_name _set_generator_metaclass
        _set_storage_*_error_msg _set_fake_* _set_real_tensor
    """,
    "It is a getter": "_override_stale_capture_stream _is_* _*_get_*",
    "It is tracked under its other spelling": """
        _set_cublas_allow_tf32 set_deterministic_debug_mode use_deterministic_algorithms
        set_warn_always set_float32_matmul_precision
        _set_default_dtype _set_default_tensor_type _set_grad_enabled
        _set_dispatch_mode set_autocast_cpu_* set_autocast_gpu_dtype enable_grad
        _accelerator_setDeviceIndex _accelerator_hooks_set_current_device _*_setDevice
    """,
    "The guard that seeds each test sets it": "set_rng_state",
    "Only a device that the kit does not know has it": "set_autocast_ipu_* set_autocast_xla_*",
    "Torch has no getter for it, or lets it be set only once": """
        set_num_interop_threads set_vital mkldnn_set_verbose mkl_set_verbose
        _set_print_stack_traces_on_fatal_signal _set_should_use_format_with_string_table
        _*_setAllocatorSettings _*_setMemoryFraction
    """,
    "It belongs to one device, and reading it would start that device": """
        _cufft_set_plan_cache_max_size _cuda_set* _xpu_set* _cuda_tunableop_* _*_setStream
        _mtia_setCurrentStream _cudnn_set_conv_benchmark_empty_cache _cuda_*_set_*
    """,
    "Torch sets it around its own work, and has no public call for it": """
        _dispatch_* _set_meta_in_tls_dispatch_include _set_only_lift_cpu_tensors
        _set_cached_tensors_enabled _set_graph_exec_group _set_skip_next_torch_function
        _set_torch_function_state _set_tracing_state _disable_dynamo *able_functionalization
        _functionalize_enable_reapply_views _enable_fake_tensor_custom_op_profiles
        _set_native_aot_unconditional_masked
    """,
    "It is for debugging TorchScript or the mobile interpreter, which are both retired": """
        _jit_* _debug_set_* _tracer_set_* _logging_set_logger *_mobile_*
    """,
    "It is a cache or a constant, and not a setting": """
        __*_version __MAX_ALG_ID SDPAParams.__*__ _lib VERBOSE_* _FP32_PRECISION_INCONSISTENT
        xnnpack.enabled quantized.supported_engines python_native.a*_dsls
    """,
}


def kits_source():
    files = [*Path(state.__file__).parent.glob("*.py"), Path(precision.__file__)]
    return "".join(path.read_text(encoding="utf-8") for path in files)


def unknown(names):
    """Returns the names that the guard's source does not mention, and that have no reason."""
    tracked, patterns = kits_source(), " ".join(UNTRACKED.values()).split()
    return sorted(
        name
        for name in names
        if not re.search(rf"\b{re.escape(name)}\b", tracked)
        and not any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
    )


def settings_in(source):
    """Finds what a module can write: torch's native setters, and its own variables."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Global):
            yield from node.names
        elif isinstance(node, ast.Attribute) and WRITES.search(node.attr):
            yield from [node.attr] * ast.unparse(node).startswith("torch.")
    for node in tree.body:
        if isinstance(getattr(node, "value", None), ast.Constant) and not isinstance(
            node, ast.Expr
        ):
            yield from map(ast.unparse, getattr(node, "targets", None) or [node.target])


def config_modules():
    """Imports every module of torch that makes itself a config module."""
    for path in sorted(TORCH.rglob("*config*.py")):
        name = ".".join(path.relative_to(TORCH.parent).with_suffix("").parts)
        if "testing" not in name and re.search(rb"(?m)^install_config_module\(", path.read_bytes()):
            yield importlib.import_module(name)


class TestCensus(unittest.TestCase):
    def test_what_torch_backends_can_write(self):
        found = set()
        for path in TORCH.glob("backends/**/*.py"):
            if not {"_nnapi", "_coreml", "xeon"} & set(path.parts):  # Converters and a launcher.
                found.update(settings_in(path.read_text(encoding="utf-8")))
        self.assertLessEqual({"_set_sdp_use_flash", "_is_fastpath_enabled"}, found)
        self.assertEqual(unknown(found), [])

    def test_the_properties_of_torch_backends(self):
        found = set()
        for path in TORCH.glob("backends/[a-z]*/__init__.py"):
            module = importlib.import_module(f"torch.backends.{path.parent.name}")
            for name, value in vars(type(module)).items():
                # `fp32_precision` is tracked by its setter, once for each backend.
                if hasattr(value, "__set__") and name[0] != "_" and name != "fp32_precision":
                    found.add(f"{path.parent.name}.{name}")
        self.assertIn("cudnn.benchmark", found)
        self.assertEqual(unknown(found - {"opt_einsum.strategy"}), [])

    def test_the_setters_of_torch_itself(self):
        found = {name for name in (*dir(torch), *dir(torch._C)) if WRITES.search(name)}
        self.assertIn("set_flush_denormal", found)
        self.assertEqual(unknown(found), [])

    def test_a_new_setting_would_be_noticed(self):
        source = "loud = False\ndef turbo(on):\n global _turbo\n torch._C._set_turbo(on)"
        self.assertEqual(unknown(settings_in(source)), ["_set_turbo", "_turbo", "loud"])

    def test_every_entry_of_every_config_module(self):
        modules = set(config_modules())
        modules.update(m for m in sys.modules.values() if issubclass(type(m), ConfigModule))
        self.assertLessEqual({torch._dynamo.config, torch._inductor.config}, modules)
        entries = [
            (module, key)
            for module in modules
            for key, entry in module._config.items()
            if entry.alias is None
        ]

        def leaks(test):
            for module, key in entries:
                setattr(module, key, "leaked")

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Some entries are deprecated.
            before = [getattr(*entry) for entry in entries]
            told, text = verdict_of(leaks, strict_state=True)
            self.assertEqual([getattr(*entry) for entry in entries], before)
        self.assertEqual(told, ["failure"])
        named = re.findall(r"(\S+) was .*, and was left as 'leaked'", text)
        unnamed = {f"{module.__name__}.{key}" for module, key in entries} - set(named)
        self.assertLessEqual(unnamed, set(state.configs._WRITTEN_BY_TORCH))
