"""Breaks the code that decides verdicts, one small change at a time. A test must notice each.

    python benchmarks/mutants.py [PART_OF_A_FILE_NAME...]

torch is imported once. Each mutant is a fork that imports one module as changed in memory, and
runs the in-process tests that reach the changed statement, quickest first, up to the first failure.
The status is 1 if a mutant survives that `equivalent_mutants.txt` does not list, or if that list
is out of date.
"""

from __future__ import annotations

import argparse
import ast
import copy
import functools
import gc
import importlib.abc
import importlib.machinery
import importlib.util
import itertools
import multiprocessing
import os
import re
import signal
import sys
import threading
import time
import unittest
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch

ROOT = Path(__file__).resolve().parent.parent
EQUIVALENT = ROOT / "benchmarks/equivalent_mutants.txt"


@dataclass(frozen=True)
class Target:
    file: str
    tests: Sequence[str]
    only: Sequence[str] = ()
    """The functions that decide, in a file that does more."""

    @property
    def path(self) -> Path:
        return ROOT / "torchtestkit" / self.file


def _tests(package: str, *names: str) -> list[str]:
    return [f"test.{package}.test_{name}" for name in names]


_VALUES = [
    *_tests("_values", "assert_equal", "messages", "layouts", "objects", "memory", "any_nesting"),
    *_tests("_values", "own_containers", "plain_meaning", "against_torch", "snapshot"),
    *_tests("_values", "beside_tensors", "subclasses", "walk", "parts"),
    "test._numerics.test_assertions.TestWhatIsNeverEqual",
]
_STOP = ("report", "stop", "_prepare", "_add", "add_expected_failure", "refusal")
TARGETS = [
    Target("_ranks/diagnosis/rank_log.py", _tests("_ranks", "rank_logs", "supervisor")),
    Target("_ranks/diagnosis/merge.py", _tests("_ranks", "rank_logs", "findings")),
    *(
        Target(
            f"_ranks/diagnosis/{name}.py",
            _tests("_ranks", "deadlock_proof", "ledger", "findings", "generated_programs"),
        )
        for name in ("deadlock", "waits", "ledger", "mismatch", "findings")
    ),
    Target("_ranks/parent/supervisor.py", _tests("_ranks", "supervisor")),
    Target(
        "_ranks/parent/executor.py",
        _tests("_ranks", "executor"),
        only=("execute_in_children", "_supervise"),
    ),
    Target(
        "_ranks/parent/group.py",
        _tests("_ranks", "executor"),
        only=("why_no_ranks", "_ranks_on_this_machine"),
    ),
    Target(
        "_variants/rules.py", [*_tests("_variants", "conditions"), *_tests("_execution", "judge")]
    ),
    Target("_execution/judge.py", _tests("_execution", "judge")),
    Target("_execution/gate.py", _tests("_execution", "gate")),
    Target("_execution/requirements.py", _tests("_execution", "requirements")),
    Target("_execution/engine.py", _tests("_execution", "engine")),
    Target("_devices/health.py", _tests("_execution", "health")),
    Target("_unittest/front_end.py", _tests("_execution", "engine"), only=("run_and_report",)),
    Target(
        "_unittest/reporter.py",
        _tests("_execution", "health", "engine"),
        only=(*_STOP, "reporter_for", "stop_notice"),
    ),
    Target("_unittest/suites.py", _tests("_execution", "health"), only=("tests_after", "tests_in")),
    Target("_values/compare/quick.py", ["test._values.test_quick"]),
    Target("_values/compare/mismatch.py", _VALUES),
    *(
        Target(f"_values/compare/{name}.py", _VALUES)
        for name in (
            "arrays",
            "elements",
            "leaves",
            "options",
            "own_equality",
            "structures",
            "tensors",
        )
    ),
    *(
        Target(f"_values/{name}.py", _VALUES)
        for name in ("foreign", "parts", "pieces", "plain", "walk")
    ),
]

_PAIRS: list[tuple[Any, Any]] = [
    *[(ast.Lt, ast.LtE), (ast.Gt, ast.GtE), (ast.Eq, ast.NotEq), (ast.Is, ast.IsNot)],
    *[(ast.In, ast.NotIn), (ast.And, ast.Or), (ast.Add, ast.Sub), (ast.Mult, ast.Div)],
    *[(ast.BitOr, ast.BitAnd), ("any", "all"), ("min", "max")],
]
_OTHER = dict(_PAIRS) | {second: first for first, second in _PAIRS}


@dataclass(frozen=True)
class Mutant:
    name: str
    """Made of the code itself, so that it outlasts edits elsewhere in the file."""
    tree: ast.Module
    old: ast.AST
    new: ast.AST
    lines: Sequence[int]
    """Those of the statement around the change. There are none outside a function."""


def changes(node: ast.AST, rebound: set[str]) -> Iterator[ast.AST]:
    """What could stand in the place of `node`. `rebound` are the names that are set twice."""

    def but(**fields: object) -> ast.AST:
        other = copy.copy(node)
        vars(other).update(fields)
        return other

    match node:
        case ast.Compare(ops=[op]):
            yield but(ops=[_OTHER[type(op)]()])
        case ast.BoolOp(op=op, values=values):
            yield but(op=_OTHER[type(op)]())
            for gone in values:
                rest = [value for value in values if value is not gone]
                yield but(values=rest) if rest[1:] else rest[0]
        case ast.BinOp(op=op) | ast.AugAssign(op=op) if type(op) in _OTHER:
            yield but(op=_OTHER[type(op)]())
        case ast.UnaryOp(op=ast.Not() | ast.USub(), operand=operand):
            yield operand
        case ast.Constant(value=int() | float() as value):
            yield ast.Constant(not value if isinstance(value, bool) else value + 1)
        case ast.Name(id=name) if name in _OTHER:
            yield but(id=_OTHER[name])
        case ast.Attribute(attr=name) if name in _OTHER:
            yield but(attr=_OTHER[name])
        case ast.If(test=test) | ast.IfExp(test=test) | ast.While(test=test):
            if not _is_negated_anyway(test):
                yield but(test=ast.UnaryOp(ast.Not(), test))
        case ast.comprehension(ifs=[_, *_]):
            yield but(ifs=[])
        case ast.Return(value=ast.Constant(value=None) | None):
            yield ast.Pass()
        case ast.Return(value=value) if not isinstance(value, ast.Constant):
            yield ast.Return(ast.Constant(None))
    if _can_be_dropped(node, rebound):
        yield ast.Pass()


def _is_negated_anyway(test: ast.expr) -> bool:
    match test:
        case ast.Compare(ops=[op]):
            return not isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE)
    return isinstance(test, ast.UnaryOp | ast.Constant)


def _can_be_dropped(node: ast.AST, rebound: set[str]) -> bool:
    """Not a name's only assignment: any test at all would notice the `NameError`."""
    match node:
        case ast.Expr(value=value):
            return not isinstance(value, ast.Constant)
        case ast.Assign(targets=[ast.Name() | ast.Tuple() as target]):
            parts = getattr(target, "elts", [target])
            return all(not isinstance(part, ast.Name) or part.id in rebound for part in parts)
    return isinstance(node, ast.Assign | ast.AugAssign | ast.Raise | ast.Break | ast.Continue)


def _rebound(function: ast.FunctionDef) -> set[str]:
    names = Counter(
        node.arg if isinstance(node, ast.arg) else node.id
        for node in ast.walk(function)
        if isinstance(node, ast.arg)
        or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    )
    return {name for name, count in names.items() if count > 1}


def _children(node: ast.AST) -> Iterator[ast.AST]:
    """Without what decides nothing: annotations, messages, and checks on the code itself."""
    types = getattr(node, "annotation", None), getattr(node, "returns", None)
    for child in ast.iter_child_nodes(node):
        match child:
            case ast.JoinedStr() | ast.keyword(arg="strict" | "frozen"):
                pass
            case ast.Return(value=ast.Constant(value=None)) if isinstance(node, ast.FunctionDef):
                pass
            case _ if child not in types:
                yield child


def _describe(parent: ast.AST, old: ast.AST, new: ast.AST) -> str:
    """Both sides, from a little before where they part."""
    before, after, around = (ast.unparse(n).strip().splitlines()[0] for n in (old, new, parent))
    shared = max(n for n in range(len(before) + 1) if before[:n] == after[:n])
    start = max(0, shared - 30)
    text = f"{before[start:][:60].strip()} => {after[start:][:60].strip()}"
    return f"{text} in {around[:60].strip()}" if isinstance(old, ast.Constant | ast.Name) else text


def mutants_of(target: Target) -> Iterator[Mutant]:
    tree, seen = ast.parse(target.path.read_text(encoding="utf-8")), Counter[str]()

    def visit(
        parent: ast.AST, function: str, rebound: set[str], lines: Sequence[int]
    ) -> Iterator[Mutant]:
        if isinstance(parent, ast.FunctionDef) and not function:
            function, rebound = parent.name, _rebound(parent)
        if function and isinstance(parent, ast.stmt):
            lines = range(parent.lineno, (parent.end_lineno or parent.lineno) + 1)
        for node in _children(parent):
            for new in changes(node, rebound) if function in (target.only or [function]) else ():
                name = f"{target.file} {function or '-'}: {_describe(parent, node, new)}"
                seen[name] += 1
                yield Mutant(name + f" ({seen[name]})" * (seen[name] > 1), tree, node, new, lines)
            yield from visit(node, function, rebound, lines)

    if gone := set(target.only) - {getattr(node, "name", "") for node in ast.walk(tree)}:
        sys.exit(f"{target.file} has no {', '.join(sorted(gone))}. Update TARGETS.")
    return visit(tree, "", set(), ())


class Importer(importlib.abc.MetaPathFinder, importlib.machinery.SourceFileLoader):
    """Gives the mutant in place of its module."""

    def __init__(self, target: Target, mutant: Mutant) -> None:
        name = "torchtestkit." + target.file.removesuffix(".py").replace("/", ".")
        super().__init__(name, str(target.path))
        self.mutant = mutant

    def find_spec(self, name: str, *_: object, **__: object) -> Any:
        return importlib.util.spec_from_loader(name, self) if name == self.name else None

    def get_code(self, _: object = None) -> CodeType:
        mutant = self.mutant

        class Swap(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> Any:
                return mutant.new if node is mutant.old else self.generic_visit(node)

        return compile(ast.fix_missing_locations(Swap().visit(mutant.tree)), self.path, "exec")


@dataclass(frozen=True)
class Test:
    module: str
    position: int
    seconds: float
    lines: set[int]
    """The lines of the target that it runs."""


def load(module: str) -> list[unittest.TestCase]:
    """This cannot call the kit's `tests_in`, which is among the targets."""

    def flattened(test: Any) -> Iterator[unittest.TestCase]:
        if isinstance(test, unittest.TestSuite):
            yield from itertools.chain.from_iterable(map(flattened, test))
        else:
            yield test

    return list(flattened(unittest.defaultTestLoader.loadTestsFromName(module)))


def problems_of(test: unittest.TestCase) -> list[str]:
    result = unittest.TestSuite([test]).run(unittest.TestResult())
    return [text for _, text in result.errors + result.failures]


def survey(target: Target) -> list[Test]:
    """Runs each test on the code as it is. That also loads what torch imports late."""
    file, tests = str(target.path), []

    def trace(frame: FrameType, *_: object) -> Any:
        if frame.f_code.co_filename != file:
            return None
        lines.add(frame.f_lineno)
        return trace

    for module in target.tests:
        for position, test in enumerate(load(module)):
            lines: set[int] = set()
            began = time.process_time()
            sys.settrace(trace)
            threading.settrace(trace)
            problems = problems_of(test)
            sys.settrace(None)
            threading.settrace(None)
            if problems:
                sys.exit(
                    "\n".join([*problems, f"The tests of {target.file} do not pass as it is."])
                )
            tests.append(Test(module, position, time.process_time() - began, lines))
    return sorted(tests, key=lambda test: test.seconds)


def survives(target: Target, mutant: Mutant, tests: Sequence[Test]) -> bool:
    """The deadline is in CPU time, so that a busy machine kills no mutant."""
    tests = [test for test in tests if not mutant.lines or test.lines.intersection(mutant.lines)]
    seconds = 5 + 3 * sum(test.seconds for test in tests)

    def child() -> None:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        sys.meta_path.insert(0, Importer(target, mutant))
        loaded = functools.cache(load)
        os._exit(any(problems_of(loaded(test.module)[test.position]) for test in tests))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60 + 10 * seconds)  # For one that sleeps.
    process.kill()
    process.join()
    return process.exitcode == 0


def forget_what_may_import(target: Target) -> None:
    """Keeps the layers of the kit that never name the target's, directly or through others."""
    kit = ROOT / "torchtestkit"
    words = [
        (path.relative_to(kit).parts[0].removesuffix(".py"), _imported_words(path))
        for path in kit.rglob("*.py")
    ]
    layers = {target.file.partition("/")[0]}
    while more := {layer for layer, imported in words if imported & layers} - layers:
        layers |= more
    for name in list(sys.modules):
        top, *inside = name.split(".")
        if top == "test" or (top == kit.name and (not inside or inside[0] in layers)):
            del sys.modules[name]
    gc.freeze()  # Or each fork's collector would touch, and so copy, all of torch.


@functools.cache
def _imported_words(path: Path) -> set[str]:
    nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    imports = (ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom))
    return set(re.findall(r"\w+", " ".join(imports)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=[""], help="only files whose names have one")
    parts = parser.parse_args().parts
    if not (targets := [t for t in TARGETS if any(part in t.file for part in parts)]):
        parser.error(f"no such file. Known: {', '.join(target.file for target in TARGETS)}")
    sys.path.insert(0, str(ROOT))
    sys.dont_write_bytecode = False  # Or every fork compiles the whole kit.
    torch.set_num_threads(1)  # A pool of threads does not outlive a fork.
    lines = EQUIVALENT.read_text(encoding="utf-8").splitlines()

    def row(title: str, *cells: object) -> None:
        print(f"{title:30}" + "".join(f"{cell:>12}" for cell in cells), flush=True)

    row("", "mutants", "killed", "listed", "survived")
    rows, began, is_clean = [], time.monotonic(), True
    for target in targets:
        mutants = list(mutants_of(target))
        tests, tree = survey(target), mutants[0].tree
        forget_what_may_import(target)
        if not survives(target, Mutant("no change", tree, tree, tree, ()), tests):
            sys.exit(f"The tests of {target.file} do not pass in a fork.")
        alive = [mutant.name for mutant in mutants if survives(target, mutant, tests)]
        listed = [line for line in lines if line.startswith(f"{target.file} ")]
        new = [name for name in alive if name not in listed]
        rows.append((len(mutants), len(mutants) - len(alive), len(alive) - len(new), len(new)))
        row(target.file, *rows[-1])
        stale = [name for name in listed if name not in alive]
        for what, names in (("survived", new), ("is listed, but is killed or gone", stale)):
            for name in names:
                is_clean = False
                print(f"  {what}: {name}", flush=True)
    row(f"all, in {time.monotonic() - began:.0f} s", *map(sum, zip(*rows, strict=True)))
    return 0 if is_clean else 1


if __name__ == "__main__":
    sys.exit(main())
