"""Knows which names `torchtestkit.compat` has, and which other names are safe beside those."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator
from pathlib import Path

OLD = "torch.testing._internal"
NEW = "torchtestkit.compat"

# These modules' test classes derive from the old `TestCase`, out of sight of a file that uses them.
BUILT_ON_THE_OLD = ("torch._dynamo.test_case", "torch._inductor.test_case")

LACKING_METHODS = frozenset(
    """
    assertAtenOp assertEqualBroadcasting assertExpected assertExpectedInlineMunged
    assertExpectedRaises assertExpectedStripMangled assertGreaterAlmostEqual
    assertLeaksNoCudaTensors assertNoUnraisable check_nondeterministic_alert compare_with_reference
    enforceNonDefaultStream genSparseBSCTensor genSparseBSRTensor genSparseCSCTensor
    genSparseCSRTensor genSparseCompressedTensor genSparseTensor generate_simple_inputs
    runWithPytorchAPIUsageStderr run_process_no_exception safeToDense wrap_with_cuda_memory_check
    _check_backward_prefetch _check_cpu_offload _check_forward_prefetch _test_fsdp_parity
    _train_for_several_steps _test_op _test_op_on_dtensor pid_to_pipe skip_return_code_checks
    special_return_code_checks
    """.split()  # noqa: SIM905
)
"""compat lacks these methods of the old base classes. A test would learn that only when it runs."""

HOOKS = ("_check_return_codes", "_join_processes", "_start_processes", "join_or_run")
"""compat lacks these too. The old base classes call them, so an override would silently not run."""

_MACHINERY = re.compile(
    r"_?(?=[A-Z])\w*Test(?!Skip|HelperModules)\w*"  # This matches a base class.
    r"|\w*(parametrize|instantiate|spawn_)\w*"
    r"|\w*_test_class|generate_\w*tests"
    r"|ops|modules|optims|skipOps|subtest|decorateIf|decorateForModules"
)


def is_machinery(dotted: str) -> bool:
    """Whether a name helps to make or run tests, in which the old package and compat do not mix.

    The other names are constants, models, sample data, and decorators that only wrap a call.
    """
    module, _, name = dotted.rpartition(".")
    if name.isupper():
        return False
    return name == "*" or module == "common_device_type" or bool(_MACHINERY.fullmatch(name))


def is_ours(dotted: str) -> bool:
    """Whether compat has `dotted`, a path below the package such as `common_utils.TestCase`."""
    module, _, name = dotted.rpartition(".")
    return is_our_module(dotted) or name in offered().get(module, ())


def is_our_module(dotted: str) -> bool:
    return dotted in offered()


@functools.cache
def offered() -> dict[str, frozenset[str]]:
    """Returns compat's public names by module.

    The names are read from the source, because importing compat would import torch.
    """
    root = Path(__file__).parents[2] / "compat"
    return {
        ".".join(path.relative_to(root).with_suffix("").parts): frozenset(
            name for name in _bound(ast.parse(path.read_bytes())) if not name.startswith("_")
        )
        for path in root.rglob("[!_]*.py")
    }


def _bound(module: ast.Module) -> Iterator[str]:
    for statement in module.body:
        match statement:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                yield name
            case ast.AnnAssign(target=ast.Name(id=name)):
                yield name
            case ast.Assign(targets=targets):
                yield from (n.id for t in targets for n in ast.walk(t) if isinstance(n, ast.Name))
            case ast.ImportFrom(names=aliases):
                yield from (alias.name for alias in aliases if alias.asname == alias.name)
