"""Makes pdb work in a rank, however it is started. The supervisor lends it the terminal."""

from __future__ import annotations

import bdb
import functools
import io
import pdb
import traceback
from types import FrameType
from typing import Any

from ..._outcomes.events import Event
from ..._outcomes.tracebacks import is_plumbing, trim
from ..protocol import wire
from .link import Link

_RUNNERS = ("unittest", "_pytest", "pluggy")


class _Terminal(io.StringIO):
    """Holds pdb's output until pdb asks for a line, and then sends the output as a prompt."""

    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link = link

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        self._link.send(prompt=self.getvalue())
        self.seek(0)
        self.truncate()
        return self._link.typed.get()


def install(link: Link, label: str) -> None:
    """Gives the terminal to each debugger that is made with no streams of its own.

    `breakpoint()`, `pdb.set_trace()` and `torch.distributed.breakpoint()` all make such a one.
    """
    initialize = pdb.Pdb.__init__

    @functools.wraps(initialize)
    def __init__(
        self: Any,
        completekey: Any = "tab",
        stdin: Any = None,
        stdout: Any = None,
        *a: Any,
        **k: Any,
    ) -> None:
        if stdin is not None or stdout is not None or not link.is_ours:
            initialize(self, completekey, stdin, stdout, *a, **k)
            return
        terminal = _Terminal(link)
        initialize(self, None, terminal, terminal, *a, **k)  # type: ignore[arg-type]
        self.prompt, self.nosigint = f"(Pdb {label}) ", True
        _keep_to_the_test(self, link)

    pdb.Pdb.__init__ = __init__  # type: ignore[method-assign]


def _keep_to_the_test(debugger: Any, link: Link) -> None:
    """Has the debugger show the test's frames alone, and hold the terminal until it resumes."""
    get_stack, interaction, message = debugger.get_stack, debugger.interaction, debugger.message

    def stack_of_the_test(frame: FrameType | None, traceback: Any) -> tuple[list[Any], int]:
        stack, index = get_stack(frame, traceback)
        modules = [entry[0].f_globals.get("__name__") for entry in stack]
        entry_point = f"{__package__}.main"  # A forked rank has its ancestors' frames above this.
        start = modules.index(entry_point) if entry_point in modules else 0
        shown = [entry for entry in stack[start:] if not _is_hidden(entry[0])]
        return (shown, len(shown) - 1) if shown else (stack, index)

    def hold_the_terminal(*args: Any) -> None:
        try:
            interaction(*args)
        finally:
            link.send(resumed=True)

    debugger.get_stack, debugger.interaction = stack_of_the_test, hold_the_terminal
    # torch's `breakpoint` advises going up from its own frame, which is hidden here.
    debugger.message = lambda text, **options: "Type 'up'" in str(text) or message(text, **options)


def _is_hidden(frame: FrameType) -> bool:
    module, code = str(frame.f_globals.get("__name__")), frame.f_code
    is_torchs = (module, code.co_name) == ("torch.distributed", "breakpoint")
    return is_torchs or is_plumbing(code.co_filename) or module.partition(".")[0] in _RUNNERS


def report_after_a_post_mortem(link: Link, event: Event) -> None:
    """Opens pdb where a problem was raised, if no other rank of the test has done so first."""
    error = event.error
    is_a_bug = event.is_problem and not event.foreseen and not isinstance(error, bdb.BdbQuit)
    if error is not None and is_a_bug and link.is_ours:
        link.send(post_mortem=wire.encode(event))
        if link.typed.get() == "granted":
            trim(error)
            debugger = pdb.Pdb()
            debugger.message("".join(traceback.format_exception(error)))
            debugger.reset()
            if error.__traceback__ is not None:
                debugger.interaction(None, error.__traceback__)
            link.send(has_quit=debugger.quitting)
    link.report(event)
