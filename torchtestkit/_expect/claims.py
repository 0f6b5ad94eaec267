"""Collects tests' claims about what a literal should be, and edits the files after the run."""

from __future__ import annotations

import contextlib
import difflib
import functools
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .._base.errors import UsageError
from .._base.paths import short_path
from .._base.words import counted
from .literals import parsed


@dataclass(frozen=True)
class Claim:
    file: str
    shape: str
    literal: int
    line: int
    old: str
    new: str
    test: str


@functools.cache
def as_imported(file: Path) -> bytes:
    """Returns the file's bytes as first read, which the running code's line numbers refer to."""
    return file.read_bytes()


def claim(folder: Path, file: Path, line: int, old: str, new: str, test: str) -> None:
    """Claims that the literal `old`, in the call at `line` of `file`, should be `new`.

    A claim that changes nothing is kept too, because another variant's edit would break its test.
    """
    place = f"{short_path(file)}:{line}"
    if not isinstance(new, str):
        raise UsageError(f"{place}: only text can be accepted. Write str(...) or snapshot(...).")
    try:
        source = parsed(as_imported(file))
        literal = source.find(line, old)
    except (OSError, SyntaxError):
        literal = None
    if literal is None or not os.access(file, os.W_OK):
        if old == new:
            return
        raise UsageError(
            f"{place}: the new output cannot be accepted. The expectation must be a string "
            "literal in the call, one to a line, in a file that can be written."
        )
    ours = Claim(str(file), source.shape, literal, line, old, new, test)
    first = _first(folder / hashlib.sha256(f"{file} {literal}".encode()).hexdigest(), ours)
    if first.new != new:
        difference = difflib.unified_diff(
            first.new.split("\n"), new.split("\n"), first.test, test, lineterm=""
        )
        raise AssertionError(
            f"Variants, ranks or iterations disagree about the expectation at {place}, so it is "
            "left as it is. Give each output a call of its own.\n" + "\n".join(difference)
        )


def _first(path: Path, ours: Claim) -> Claim:
    """Returns the first claim about a literal, and marks a dispute if `ours` differs.

    The claim is stored as a hard link, which appears whole and which only one process can make.
    """
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        json.dump(vars(ours), draft)
    with contextlib.suppress(FileExistsError):
        os.link(draft.name, path.with_suffix(".json"))
    os.unlink(draft.name)
    first = Claim(**json.loads(path.with_suffix(".json").read_text()))
    if first.new != ours.new:
        path.with_suffix(".disputed").touch()
    return first


def settle(folder: Path) -> Iterator[str]:
    """Edits the files as the claims in `folder` ask, and yields lines that say what was done."""
    by_file: dict[str, list[Claim]] = {}
    for path in folder.glob("*.json"):
        found = Claim(**json.loads(path.read_text()))
        if path.with_suffix(".disputed").exists():
            yield f"Left as it was, because tests disagree: {short_path(found.file)}:{found.line}."
        elif found.new != found.old:
            by_file.setdefault(found.file, []).append(found)
    for file, claims in sorted(by_file.items()):
        try:
            _edit(Path(file), claims)
            yield f"Accepted {counted(len(claims), 'expectation')} in {short_path(file)}."
        except (OSError, SyntaxError, ValueError) as error:
            yield f"Accepted nothing in {short_path(file)}: {error}"


def _edit(file: Path, claims: list[Claim]) -> None:
    with _locked(file.parent):  # Each of torchrun's workers has a folder of claims.
        source = parsed(file.read_bytes())
        for each in claims:
            if each.shape != source.shape or source.value(each.literal) not in (each.old, each.new):
                raise ValueError("it was changed during the run. Run the tests again.")
        edited = source.with_literals({each.literal: each.new for each in claims})
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
            draft.write(edited)
        shutil.copymode(file, draft.name)
        os.replace(draft.name, file)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ImportError, OSError):  # Windows, or a file system without locks.
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
