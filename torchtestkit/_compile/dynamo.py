"""Every use of the compiler's private API."""

from __future__ import annotations

import importlib
import logging
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from types import CodeType
from typing import Any
from unittest import mock

import torch

from .._base.garbage_collector import collector_paused

OURS = "torchtestkit is never traced"
"""In the message of every graph break that the kit itself causes."""

# A test's loop over dtypes or sizes would soon reach torch's limit of 8.
RECOMPILE_LIMIT = 128


def load(backend: str) -> None:
    """Ahead of torch, whose compiler warns of its own deprecated calls as it is imported."""
    module = "torch._inductor.compile_fx" if backend == "inductor" else "torch._dynamo"
    if module not in sys.modules:
        with collector_paused(), _warnings_as_errors_ignored(""):
            importlib.import_module(module)


@contextmanager
def _warnings_as_errors_ignored(start: str) -> Iterator[None]:
    """Leaving the block also drops any filter that was added in it, so it is entered at need."""
    with ExitStack() as stack:
        if any(action == "error" for action, *_ in warnings.filters):
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", start)
        yield


def is_loaded() -> bool:
    return "torch._dynamo" in sys.modules


def is_disabled() -> bool:
    from torch._dynamo import config

    return bool(config.disable)


def cached_frames() -> int:
    """A number that is 0 when dynamo remembers nothing, and grows as it compiles."""
    frames = sys.modules.get("torch._dynamo.convert_frame")
    return 0 if frames is None else len(frames.input_codes.seen) + len(frames.output_codes.seen)


def forget() -> None:
    if cached_frames():
        torch.compiler.reset()


def example_of(graph_input: Any) -> object:
    """What a backend is given for a dynamic size is a symbol. This is its value in that call."""
    is_symbol = isinstance(graph_input, torch.SymInt | torch.SymFloat | torch.SymBool)
    return graph_input.node.hint if is_symbol else graph_input


def seconds_so_far() -> float:
    from torch._dynamo.utils import calculate_time_spent

    return calculate_time_spent()["total_wall_time"]


def missing_cpp_compiler() -> str | None:
    load("inductor")
    from torch._inductor import cpp_builder

    try:
        cpp_builder.get_cpp_compiler()
    except RuntimeError as error:
        return str(error).splitlines()[0]
    return None


def is_backend_failure(error: BaseException) -> bool:
    """As opposed to the exceptions by which dynamo starts over, or breaks the graph."""
    from torch._dynamo import exc

    return isinstance(error, exc.BackendCompilerFailed)


def is_recompile_limit(error: BaseException) -> bool:
    from torch._dynamo import exc

    return isinstance(error, exc.FailOnRecompileLimitHit)


@contextmanager
def strict_limits() -> Iterator[None]:
    """No silent way back to eager."""
    from torch._dynamo import config

    with config.patch(
        suppress_errors=False,
        recompile_limit=max(config.recompile_limit, RECOMPILE_LIMIT),
        fail_on_recompile_limit_hit=True,
    ):
        yield


@contextmanager
def strict_settings() -> Iterator[None]:
    """Those limits, and eager's random numbers."""
    from torch._dynamo import config
    from torch._inductor import config as inductor_config

    with (
        strict_limits(),
        config.patch(use_numpy_random_stream=True),
        inductor_config.patch(fallback_random=True),
    ):
        yield


def side_effects_not_described() -> AbstractContextManager[None]:
    """Dynamo formats the whole stack for each variable that a frame sets, even for no reader."""
    from torch._dynamo import config, side_effects

    log = getattr(side_effects, "side_effects_log", None)
    policy = getattr(config, "side_effect_replay_policy", None)
    if policy != "info" or log is None or log.isEnabledFor(logging.DEBUG):
        return nullcontext()
    return config.patch(side_effect_replay_policy="silent")  # type: ignore[no-any-return]


def asserts_in_graphs(is_on: bool) -> AbstractContextManager[None]:
    """There a failed `assert` on a tensor is a `RuntimeError`, and on a GPU a dead device."""
    from torch._dynamo import config

    return config.patch(rewrite_assert_with_torch_assert=is_on)  # type: ignore[no-any-return]


@contextmanager
def graph_caches_off() -> Iterator[None]:
    """Leaves on the cache of built kernels, whose key is their whole source."""
    from torch._functorch import config as autograd_config
    from torch._inductor import config

    with (
        config.patch(fx_graph_cache=False, fx_graph_remote_cache=False),
        autograd_config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False),
    ):
        yield


@contextmanager
def around_backends(
    wrap: Callable[[torch.fx.GraphModule, Callable[[], Any]], Any],
) -> Iterator[None]:
    """`wrap` gets each captured graph, and a function that hands it to whichever backend."""
    from torch._dynamo.output_graph import OutputGraph

    original: Any = OutputGraph.call_user_compiler

    def call_user_compiler(output: object, graph: torch.fx.GraphModule, *rest: object) -> Any:
        return wrap(graph, lambda: original(output, graph, *rest))

    with mock.patch.object(OutputGraph, "call_user_compiler", call_user_compiler):
        yield


@contextmanager
def around_frames(wrap: Callable[[CodeType, Callable[[], Any]], Any]) -> Iterator[None]:
    """`wrap` gets each frame's code and a function that converts it, or returns `None` not to."""
    from torch._dynamo.convert_frame import CatchErrorsWrapper
    from torch._dynamo.types import ConvertFrameReturn

    original: Any = CatchErrorsWrapper.__call__

    def __call__(converter: object, frame: Any, *rest: object) -> Any:
        # Dynamo asks each input for its `.grad`. It hides that warning, but only from view.
        with _warnings_as_errors_ignored("The .grad attribute of a Tensor that is not a leaf"):
            result = wrap(frame.f_code, lambda: original(converter, frame, *rest))
        if result is None:
            return ConvertFrameReturn()
        if result.guarded_code is None and torch._C._len_torch_dispatch_stack():
            # Under a mode such as the FLOP counter it skips a frame, and would from then on.
            result.apply_to_code = False
        return result

    with mock.patch.object(CatchErrorsWrapper, "__call__", __call__):
        yield


@contextmanager
def collecting_breaks() -> Iterator[dict[int, tuple[str, traceback.StackSummary]]]:
    """The message and the traced stack of each, without those that dynamo took back."""
    from torch._dynamo.exc import Unsupported

    add, remove = Unsupported.add_to_stats, Unsupported.remove_from_stats
    breaks: dict[int, tuple[str, traceback.StackSummary]] = {}

    def add_to_stats(error: Any, *args: Any, **kwargs: Any) -> None:
        add(error, *args, **kwargs)
        # Not the exception itself: through its frames it holds every tensor that was traced.
        if error.real_stack:  # One from outside tracing, such as a limit, is no break.
            breaks[id(error.real_stack)] = error.msg, error.real_stack

    def remove_from_stats(error: Any) -> None:
        remove(error)
        breaks.pop(id(error.real_stack), None)

    with mock.patch.multiple(
        Unsupported, add_to_stats=add_to_stats, remove_from_stats=remove_from_stats
    ):
        yield breaks


@contextmanager
def collecting_recompiles() -> Iterator[list[str]]:
    """Once it has ended, the list holds the guards that failed."""
    from torch._dynamo.utils import guard_failures

    before = {code: len(failures) for code, failures in guard_failures.items()}
    reasons: list[str] = []
    yield reasons
    for code, failures in guard_failures.items():
        found = (str(failure).partition("\n")[0] for failure in failures[before.get(code, 0) :])
        reasons += dict.fromkeys(
            f"{code.co_name}: {text.partition(': ')[2] or text}" for text in found
        )


@contextmanager
def also_tracing(wanted: Callable[[Any], bool]) -> Iterator[None]:
    """Dynamo passes over a frame in which it sees no tensor. `wanted` gets a second look at it."""
    from torch._dynamo import convert_frame

    sees = convert_frame.has_tensor_in_frame
    with mock.patch.object(convert_frame, "has_tensor_in_frame", lambda f: sees(f) or wanted(f)):
        yield


@contextmanager
def never_traced(functions: Iterable[Any], *, nor_callees: bool) -> Iterator[None]:
    """Unlike `torch.compiler.disable`, adds no frame and holds for every reference to them."""
    frames: Any = torch._C._dynamo.eval_frame
    skip, usual = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
    strategy = frames._FrameExecStrategy(skip, skip if nor_callees else usual)
    with ExitStack() as stack:
        for function in set(functions):
            if "_torchdynamo_disable" not in vars(function):
                vars(function).update(_torchdynamo_disable=True, _torchdynamo_disable_msg=OURS)
                frames.set_code_exec_strategy(function.__code__, strategy)
                stack.callback(vars(function).pop, "_torchdynamo_disable")
                stack.callback(frames.reset_code, function.__code__)
        yield


def as_torchs_own(module_call: Callable[..., Any]) -> AbstractContextManager[object]:
    """Dynamo has a short way through `Module.__call__`, which it takes only if that is torch's."""
    from torch._dynamo.variables import nn_module

    return mock.patch.object(nn_module, "unpatched_nn_module_call", module_call, create=True)


def backward_not_traced() -> AbstractContextManager[None]:
    """A graph's backward is compiled with it. The engine's own frames are only a cost to visit."""
    return never_traced([torch.autograd.graph._engine_run_backward], nor_callees=True)


def break_at(function: Any, *, when: object) -> None:
    """Dynamo takes the truth of `when` each time that it meets `function`."""
    vars(function).update(_torchdynamo_disable=when, _torchdynamo_disable_msg=OURS)


def only_inlined(function: Any) -> None:
    """Tracing goes through `function`, but never starts in it."""
    from torch._dynamo.eval_frame import skip_code

    skip_code(function.__code__)


def frame_hook_setter() -> Callable[[Any], Any]:
    """The function that swaps this thread's frame hook. `None` turns compiling off."""
    return torch._C._dynamo.eval_frame.set_eval_frame
