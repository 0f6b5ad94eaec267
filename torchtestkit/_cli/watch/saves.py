"""Tells which of the project's files have been saved, by way of the watchfiles library."""

from __future__ import annotations

import contextlib
import glob
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import queue
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import watchfiles

from ... import _settings
from ..._base.paths import is_installed
from ..._processes.cleanliness import is_of_the_project

_CODE = (".py", ".toml", ".ini", ".cfg", ".so", ".pyd")
_NEVER = ("__pycache__", "node_modules", "site-packages")
_OF_EDITORS = ("~", ".swp", ".swx", ".tmp", "4913", "___")
_QUIET_MS = 8  # An editor's save is several events, and they come closer together than this.
_ECHO = 0.5  # A log of this command's own output is written at most so long after a round.
_MOST_RESTARTS = 3  # If code files come and go in so many rounds in a row, the tests write them.


class Saves:
    def __init__(self) -> None:
        self._events: queue.SimpleQueue[set[str] | Exception] = queue.SimpleQueue()
        self._folders: set[str] = set()
        self._saved: set[str] = set()
        self._digests: dict[str, bytes | None] = {}
        self._output_until = float("inf")
        """A file that is not code, and was written before this time, is the tests' own output."""
        self._known: set[str] = set()
        """These code files were there outside a round, so no test has made them."""
        self._has_newcomers, self._rounds_with_newcomers = False, 0
        given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        roots = [os.getcwd(), *filter(None, given), *_editable_projects()]
        self._known.update(_code_in(self._watch_trees(roots)))

    def add(self, files: Iterable[str]) -> None:
        """Watches the folders of these modules too, wherever they or their links' targets are."""
        real = (os.path.realpath(file) if os.path.islink(file) else file for file in files)
        self._known.update(_code_in(self._watch(set(map(os.path.dirname, real)))))

    def interrupt_a_round(self) -> bool:
        """Whether code has been saved since the round began."""
        self._gather(0)
        return bool(self._saved)

    def round_has_ended(self) -> None:
        self._output_until = time.time() + _ECHO

    def take(self, seconds: float) -> set[str]:
        """Returns the saved files, once there are any or `seconds` have passed."""
        self._gather(0 if self._saved else seconds)
        saved, self._saved = self._saved, set()
        for file in saved:
            _drop_bytecode(file)
        if saved:
            self._output_until = float("inf")
            self._count_newcomers()
        return saved

    @property
    def _tests_write_code(self) -> bool:
        return self._rounds_with_newcomers == _MOST_RESTARTS

    def _count_newcomers(self) -> None:
        if not self._tests_write_code:
            count = self._rounds_with_newcomers + 1 if self._has_newcomers else 0
            self._has_newcomers, self._rounds_with_newcomers = False, count
            if self._tests_write_code:
                text = "the tests write code files, so a new one no longer restarts a round."
                print(f"torchtestkit: {text}", file=sys.stderr)

    def _gather(self, seconds: float) -> None:
        with contextlib.suppress(queue.Empty):
            while True:
                event = self._events.get(timeout=seconds) if seconds else self._events.get_nowait()
                if isinstance(event, Exception):
                    sys.exit(f"torchtestkit: the files cannot be watched: {event}")
                self._saved.update(file for path in event for file in self._saves_at(path))
                seconds = 0

    def _saves_at(self, path: str) -> list[str]:
        if os.path.isdir(path):
            new = self._watch_trees([path])
            return list(filter(self._is_saved_code, _code_in(new)))
        if gone := {f for f in self._folders if f"{f}{os.sep}".startswith(f"{path}{os.sep}")}:
            self._folders -= gone
            files = {f for f in (*self._known, *self._digests) if os.path.dirname(f) in gone}
            is_idle = time.time() > self._output_until
            return [*filter(self._is_saved_code, files), *[path] * is_idle]
        if path.endswith(_CODE):
            return [path] if self._is_saved_code(path) else []
        return [path] if self._is_after_the_round(path) and not _is_a_report(path) else []

    def _is_saved_code(self, path: str) -> bool:
        """Tests that write modules in each round must not restart the round for ever."""
        digest, before = _digest(path), self._digests.get(path, b"")
        self._digests[path] = digest
        if self._is_after_the_round(path):
            self._known.add(path)
            return True
        if digest != before and path not in self._known:
            self._has_newcomers |= not (digest and before)
            return not self._tests_write_code or time.time() > self._output_until
        return digest != before

    def _is_after_the_round(self, path: str) -> bool:
        with contextlib.suppress(OSError):
            return os.stat(path).st_mtime > self._output_until
        return False

    def _watch_trees(self, roots: Iterable[str]) -> set[str]:
        return self._watch({folder for root in roots for folder in _folders_in(root)})

    def _watch(self, folders: set[str]) -> set[str]:
        """Returns the folders that were not watched before. Each is watched without its contents,
        so that a virtual environment in the project costs nothing."""
        if new := set(filter(os.path.isdir, folders - self._folders)):
            self._folders |= new
            is_watching = threading.Event()
            threading.Thread(target=self._listen, args=(new, is_watching), daemon=True).start()
            is_watching.wait(10)
        return new

    def _listen(self, folders: set[str], is_watching: threading.Event) -> None:
        try:
            for changes in watchfiles.watch(
                *folders,
                watch_filter=lambda change, path: _matters(path),
                step=_QUIET_MS,
                rust_timeout=20,
                yield_on_timeout=True,
                recursive=False,
                ignore_permission_denied=True,
            ):
                is_watching.set()
                if changes:
                    self._events.put({path for _, path in changes})
                if self._folders.isdisjoint(folders):
                    return
        except FileNotFoundError:  # A folder was gone again before it could be watched.
            self._folders -= folders
            self._events.put(folders)
        except Exception as error:
            self._events.put(error)
        finally:
            is_watching.set()


def _matters(path: str) -> bool:
    name = os.path.basename(path)
    return not (name.startswith((".", "#")) or name in _NEVER or name.endswith(_OF_EDITORS))


def _is_a_report(path: str) -> bool:
    with contextlib.suppress(Exception):  # The next round reports a bad switch.
        return Path(path).is_relative_to(_settings.current().report or os.devnull)
    return False


def _folders_in(root: str) -> Iterator[str]:
    for folder, names, files in os.walk(os.path.abspath(root)):
        is_an_environment = "pyvenv.cfg" in files or "conda-meta" in names or is_installed(folder)
        names[:] = [] if is_an_environment else filter(_matters, names)
        if not is_an_environment:
            yield folder


def _code_in(folders: Iterable[str]) -> list[str]:
    files = (file for folder in folders for file in glob.glob(f"{glob.escape(folder)}{os.sep}*"))
    return [file for file in files if file.endswith(_CODE)]


def _editable_projects() -> Iterator[str]:
    """Yields the folder of each package that was installed with `pip install -e`, but the kit's."""
    for package in importlib.metadata.distributions():
        origin = json.loads(package.read_text("direct_url.json") or "{}")
        if origin.get("dir_info", {}).get("editable") and package.name != "torchtestkit":
            folder = url2pathname(urlparse(origin["url"]).path)
            if is_of_the_project(folder):
                yield folder


def _digest(file: str) -> bytes | None:
    with contextlib.suppress(OSError):
        return hashlib.sha256(Path(file).read_bytes()).digest()
    return None


def _drop_bytecode(file: str) -> None:
    """Python and pytest trust bytecode whose source has kept its size and its second."""
    if file.endswith(".py"):
        cached = Path(importlib.util.cache_from_source(file))
        for stale in cached.parent.glob(f"{glob.escape(Path(file).stem)}.*.pyc"):
            with contextlib.suppress(OSError):
                stale.unlink()
