"""Sorts the names of `torch.testing._internal` by what may become of them in a migration.

`_base/compat_names.py` says what a *path* is, and which paths compat has.
"""

from __future__ import annotations

import re

from ..._base.compat_names import HOOKS, is_ours

KEPT_METHODS = frozenset(
    """
    assertAtenOp assertExpectedInlineMunged enforceNonDefaultStream genSparseBSCTensor
    genSparseBSRTensor genSparseCSCTensor genSparseCSRTensor genSparseCompressedTensor
    genSparseTensor generate_simple_inputs remove_comment_lines remove_empty_lines
    wrap_method_with_policy wrap_with_cuda_policy wrap_with_policy _analytical_jacobian
    _attempt_load_from_subprocess _check_backward_prefetch _check_cpu_offload
    _check_forward_prefetch _flatten_tensors _jacobian _make_crow_indices _numerical_jacobian
    _remove_ansi_escape _test_fsdp_parity _test_op _test_op_on_dtensor _train_for_several_steps
    """.split()  # noqa: SIM905
)
"""compat's classes lack these helper methods, so a file that calls one keeps its bases, rebased."""

INTERNALS = frozenset(
    """
    exception_queue global_store pid_to_pipe run_test_with_threaded_pg skip_return_code_checks
    special_return_code_checks _join_threads
    """.split()  # noqa: SIM905
).union(HOOKS)
"""These belong to the way in which the old classes started ranks. No class of the kit has them."""

_BASE = re.compile(r"(?!NoTest$)_?(?=[A-Z])\w*Test(?!Skip|HelperModules|Lists|Model|Parametr)\w*")
_OWN_ENGINE = re.compile(
    r"(common_device_type|distributed\.(distributed_test|rpc\w*|nn|ddp_under\w*))\..*"
    r"|.*\.(Local\w+|MultiProcContinousTest)"
)
_MAKES_TESTS = re.compile(
    r"\w*([pP]arametrize|instantiate|spawn_)\w*|\w*_test_class|generate_\w*tests|\w*test_bases"
    r"|ops|modules|optims|skipOps|subtest|swap|decorateIf|xfail_inherited_tests|dtypesIf\w+"
)


def is_base(path: str) -> bool:
    """Whether `path` looks like a test class that compat has, or that `rebased` can take."""
    name = path.rpartition(".")[2]
    return not name.isupper() and bool(_BASE.fullmatch(name)) and not is_machinery(path)


def is_machinery(path: str) -> bool:
    """Whether `path` helps to make or run tests, in a way that works only among its own kind.

    The names that are neither this nor bases are constants, models, sample data, and decorators
    that only wrap a call.
    """
    module, _, name = path.rpartition(".")
    if name.isupper() or path == "common_methods_invocations.skipOps":
        return False
    if module == "common_device_type" and is_ours(path):
        return True
    has_own_engine = _BASE.fullmatch(name) and _OWN_ENGINE.fullmatch(path)
    return name == "*" or bool(has_own_engine or _MAKES_TESTS.fullmatch(name))
