"""Finds the Python files under some paths, and replaces a file's content in a single step."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ..._base.errors import UsageError

_NOT_THE_USERS = ("__pycache__", "node_modules", "site-packages")


def find(paths: Sequence[Path]) -> list[Path]:
    """Returns each Python file once, however many paths and links lead to it."""
    found: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path} does not exist. Give migrate Python files, or folders.")
        for file in _walk(path) if path.is_dir() else [path]:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def _walk(root: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if _is_the_users(Path(folder, name)))
        for file in (Path(folder, name) for name in sorted(names) if name.endswith(".py")):
            # A link that leads out of the folder leads to a file that nobody asked to change.
            if file.is_file() and file.resolve().is_relative_to(root.resolve()):
                yield file


def _is_the_users(folder: Path) -> bool:
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return not (folder.name.startswith(".") or folder.name in _NOT_THE_USERS or is_environment)


def replace(path: Path, data: bytes) -> None:
    target = path.resolve()  # A link stays a link.
    descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".migrate-")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        # This fails on Windows, or for another user's file.
        with suppress(AttributeError, PermissionError):
            os.chown(draft, target.stat().st_uid, target.stat().st_gid)
        shutil.copymode(target, draft)
        os.replace(draft, target)
    finally:
        Path(draft).unlink(missing_ok=True)
