"""Which names `torchtestkit.compat` has, and which of the others are safe beside them."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator
from pathlib import Path

OLD = "torch.testing._internal"
NEW = "torchtestkit.compat"

# Their test classes derive from the old one, out of sight of the file that uses them.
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
"""Of the old base classes. A test would only find that out when it runs."""

HOOKS = ("_check_return_codes", "_join_processes", "_start_processes", "join_or_run")
"""Lacking too. The old base classes call these, so an override would silently stop running."""

_MACHINERY = re.compile(
    r"_?(?=[A-Z])\w*Test(?!Skip|HelperModules)\w*"  # A base class.
    r"|\w*(parametrize|instantiate|spawn_)\w*"
    r"|\w*_test_class|generate_\w*tests"
    r"|ops|modules|optims|skipOps|subtest|decorateIf|decorateForModules"
)


def is_machinery(dotted: str) -> bool:
    """Whether it takes part in making or running tests, where the two sides do not mix.

    The rest are constants, models, sample data, and decorators that only wrap a call.
    """
    module, _, name = dotted.rpartition(".")
    if name.isupper():
        return False
    return name == "*" or module == "common_device_type" or bool(_MACHINERY.fullmatch(name))


def is_ours(dotted: str) -> bool:
    """Takes a path below the package, as in `common_utils.TestCase`."""
    module, _, name = dotted.rpartition(".")
    return is_our_module(dotted) or name in offered().get(module, ())


def is_our_module(dotted: str) -> bool:
    return dotted in offered()


@functools.cache
def offered() -> dict[str, frozenset[str]]:
    """By module. They are read from the source, because importing it would import torch."""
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
