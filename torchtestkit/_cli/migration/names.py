"""Knows which names `torchtestkit.compat` has, and what may become of the other old names.

A *path* is a dotted name below the old package, such as `common_utils.TestCase`.
"""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator
from pathlib import Path

OLD = "torch.testing._internal"
NEW = "torchtestkit.compat"

COMPILERS = ("dynamo", "inductor")
"""`torch._dynamo.test_case` is built on the old package, and has the path `dynamo.test_case`."""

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

HOOKS = ("_check_return_codes", "_join_processes", "_start_processes", "join_or_run")
"""The old base classes call these methods. compat does not, so an override would not run."""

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


def below_old(dotted: str) -> str | None:
    """Returns the path of a full dotted name: "" for the old package, and `None` outside it."""
    if f"{dotted}.".startswith(f"{OLD}."):
        return dotted[len(OLD) + 1 :]
    if f"{dotted}.".startswith(tuple(f"torch._{name}.test_case." for name in COMPILERS)):
        return dotted.removeprefix("torch._")
    return None


def in_torch(path: str) -> str:
    """Returns the full dotted name of `path`, and so undoes `below_old`."""
    return f"torch._{path}" if path.partition(".")[0] in COMPILERS else f"{OLD}.{path}"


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


def is_ours(path: str) -> bool:
    """Whether compat has `path`, as a module or as a name in one."""
    module, _, name = path.rpartition(".")
    return is_our_module(path) or name in offered().get(module, ())


def is_our_module(path: str) -> bool:
    return path in offered()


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
