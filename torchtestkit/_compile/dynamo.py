"""Holds this package's uses of the private API of dynamo, AOT autograd and inductor.

Each function imports what it needs, so that a run with no compiled variant never imports dynamo.
"""

from __future__ import annotations

import importlib
import inspect
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import CodeType, FunctionType, MethodType
from typing import Any
from unittest import mock

import torch
from torch._library.custom_ops import CustomOpDef

from .._base.garbage_collector import collector_paused

OURS = "torchtestkit is never traced"
"""These words are in the message of every graph break that the kit itself causes."""


def load(backend: str) -> None:
    """Imports the compiler, and undoes what its first use does to the rest of the process."""
    distribution = torch.distributions.Distribution
    validates = distribution._validate_args
    module = "torch._inductor.compile_fx" if backend == "inductor" else "torch._dynamo"
    if module not in sys.modules:
        # It warns of its own deprecated calls, and its imports add filters of their own.
        with collector_paused(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            importlib.import_module(module)
    from torch._dynamo.eval_frame import TorchPatcher

    TorchPatcher.patch()  # Once in a process, this turns the checks of distributions off.
    distribution.set_default_validate_args(validates)


def is_loaded() -> bool:
    """Whether anything in this process has imported dynamo."""
    return "torch._dynamo" in sys.modules


def is_disabled() -> bool:
    """Whether dynamo has been told to compile nothing, as by `TORCH_COMPILE_DISABLE`."""
    from torch._dynamo import config

    return bool(config.disable)


def cached_frames() -> int:
    """Returns a number that is 0 when dynamo remembers nothing, and grows as it compiles."""
    frames = sys.modules.get("torch._dynamo.convert_frame")
    return 0 if frames is None else len(frames.input_codes.seen) + len(frames.output_codes.seen)


def forget() -> None:
    """Drops every graph that dynamo holds in memory. It imports nothing if there is none."""
    if cached_frames():
        torch.compiler.reset()


def forget_frame(code: CodeType) -> None:
    """Drops the graphs that dynamo holds for one function."""
    torch._C._dynamo.eval_frame.reset_code(code)


def is_compiled(value: object) -> bool:
    """Whether `value` is a function or a module that `torch.compile` has been applied to."""
    if type(value) is MethodType:
        return is_compiled(value.__func__)
    if issubclass(type(value), torch.nn.Module):
        return "dynamo_ctx" in vars(value) or vars(value).get("_compiled_call_impl") is not None
    return type(value) is FunctionType and "get_compiler_config" in vars(value)


def is_compiled_or_disabled(value: object) -> bool:
    """Whether `value` has had `torch.compile` or `torch.compiler.disable` applied to it."""
    function = value.__func__ if type(value) is MethodType else value
    is_disabled = type(function) is FunctionType and vars(function).get("_torchdynamo_disable")
    return bool(is_disabled) or is_compiled(value)


def is_registered_operator(value: object) -> bool:
    """Whether `value` is one of `torch.ops`, or was made by `torch.library.custom_op`."""
    kinds = torch._ops.OperatorBase, torch._ops.OpOverloadPacket, CustomOpDef
    return isinstance(value, kinds) and "c10d" not in str(value)


def asks_if_compiling(value: object) -> bool:
    """Whether `value` is `torch.compiler.is_compiling`, or its kin."""
    return value is torch.compiler.is_compiling or value is torch.compiler.is_dynamo_compiling


def is_intercepting() -> bool:
    """Whether something else is watching torch's operations, and so must see them run eagerly.

    That is a dispatch mode such as the FLOP counter, a transform such as `vmap`, or a tracer.
    """
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def global_hooks() -> tuple[int, ...]:
    """Returns the ids of the hooks that apply to all modules. torch 2.8 does not guard on them."""
    names = vars(torch.nn.modules.module)
    kinds = ("forward", "forward_pre", "backward", "backward_pre")
    return tuple(hook for kind in kinds for hook in names[f"_global_{kind}_hooks"])


def is_in_forward_mode() -> bool:
    """Whether a `dual_level` of forward-mode differentiation is open."""
    return torch.autograd.forward_ad._current_level >= 0


def is_compiled_backward(node: object) -> bool:
    """Whether `node`, a tensor's `grad_fn`, is the backward pass of a whole compiled graph."""
    return type(node).__name__ == "CompiledFunctionBackward"


def awaits_a_gradient(tensor: torch.Tensor) -> bool:
    """Whether `retain_grad` or `register_hook` has been called on `tensor`."""
    return tensor.retains_grad or bool(tensor._backward_hooks)


def is_one_of_several_views(value: object) -> bool:
    """Whether `value` needs a gradient, and is a view from an operation such as `chunk`."""
    autograd: Any = torch._C._autograd
    is_a_view = isinstance(value, torch.Tensor) and value.requires_grad and value._is_view()
    return (
        is_a_view and autograd._get_creation_meta(value) == autograd.CreationMeta.MULTI_OUTPUT_NODE
    )


def as_one_of_several_views(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a view that autograd takes for one from `chunk`, unless `tensor` is a view itself."""
    if tensor._is_view() or not torch.is_grad_enabled():
        return tensor
    autograd: Any = torch._C._autograd
    view = tensor[...]
    autograd._set_creation_meta(view, autograd.CreationMeta.MULTI_OUTPUT_NODE)
    return view


def around_first_backward(node: Any, block: Callable[[], AbstractContextManager[Any]]) -> None:
    """Makes `block` surround the run in which the backward graph of `node` is compiled."""
    function = node._forward_cls
    if "_ttk_backward" not in vars(function):
        function._ttk_backward = original = function.backward

        def backward(*args: Any) -> Any:
            function.backward = staticmethod(original)
            with block():
                return original(*args)

        function.backward = staticmethod(backward)


def example_of(graph_input: Any) -> object:
    """Returns a graph's input as it was in the traced call: for a dynamic size, its number."""
    is_symbol = isinstance(graph_input, torch.SymInt | torch.SymFloat | torch.SymBool)
    return graph_input.node.hint if is_symbol else graph_input


def seconds_so_far() -> float:
    """Returns the time that this process has spent compiling."""
    from torch._dynamo.utils import calculate_time_spent

    return calculate_time_spent()["total_wall_time"]


def missing_cpp_compiler() -> str | None:
    """Returns inductor's complaint if it finds no C++ compiler."""
    load("inductor")
    from torch._inductor import cpp_builder

    try:
        cpp_builder.get_cpp_compiler()
    except RuntimeError as error:
        return str(error).splitlines()[0]
    return None


def has_triton() -> bool:
    """Whether triton is installed and supports this machine's GPU."""
    load("inductor")
    from torch.utils import _triton

    return _triton.has_triton()


def limit_workers(count: int) -> None:
    """Gives inductor at most `count` workers in this process, unless the user has set a number.

    With triton installed, each process that compiles starts a worker for each core, up to 32.
    """
    if count >= 32 or sys.platform == "win32" or "TORCHINDUCTOR_COMPILE_THREADS" in os.environ:
        return
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(count)  # It is read at import.
    config: Any = sys.modules.get("torch._inductor.config")
    if config is not None:
        config.compile_threads = min(count, config.compile_threads or count)


def is_backend_failure(error: BaseException) -> bool:
    """Whether a backend raised `error`. Dynamo also uses exceptions to start over or to break."""
    from torch._dynamo import exc

    return isinstance(error, exc.BackendCompilerFailed)


@contextmanager
def strict_limits() -> Iterator[None]:
    """Closes dynamo's silent ways back to eager: its limits on recompiling, and hidden errors."""
    from torch._dynamo import config

    with config.patch(
        suppress_errors=False, recompile_limit=sys.maxsize, accumulated_recompile_limit=sys.maxsize
    ):
        yield


@contextmanager
def strict_settings() -> Iterator[None]:
    """Does as `strict_limits`, and makes compiled code draw the random numbers that eager does."""
    from torch._dynamo import config
    from torch._inductor import config as inductor_config

    with (
        strict_limits(),
        config.patch(use_numpy_random_stream=True),
        inductor_config.patch(fallback_random=True),
    ):
        yield


@contextmanager
def settings_for_calls(*, by_data: bool, static: bool) -> Iterator[None]:
    """Does as `strict_settings`, and keeps the other effects of a test's call as eager has them.

    With `by_data`, a size that depends on a tensor's values does not break the graph. With
    `static`, sizes and numbers that have changed since the last time do not become symbols.
    """
    from torch._dynamo import config

    for_dynamo: dict[str, object] = {
        "trace_numpy": False,
        "skip_nnmodule_hook_guards": False,  # A hook that is added later must fire.
        "rewrite_assert_with_torch_assert": False,  # It would raise a `RuntimeError`.
    }
    if by_data:
        for_dynamo |= {"capture_dynamic_output_shape_ops": True, "capture_scalar_outputs": True}
    if static:
        for_dynamo |= {"specialize_int": True, "specialize_float": True}
        for_dynamo["automatic_dynamic_shapes"] = False
    with (
        strict_settings(),
        config.patch(for_dynamo),
        # It logs a stack for each error that it meets, even one that the test goes on to catch.
        mock.patch.object(logging.getLogger("torch._subclasses.fake_tensor"), "disabled", True),
    ):
        yield


@contextmanager
def environment_kept() -> Iterator[None]:
    """Removes the variable that inductor sets afresh for each kernel that it loads."""
    name = "_TORCHINDUCTOR_PYOBJECT_TENSOR_DATA_PTR"
    was_set = name in os.environ
    try:
        yield
    finally:
        if not was_set:
            os.environ.pop(name, None)


def graphs_retainable() -> AbstractContextManager[None]:
    """Keeps a backward pass from reusing saved tensors, after which `retain_graph` is refused."""
    from torch._functorch import config

    return config.patch(donated_buffer=False)  # type: ignore[no-any-return]


@contextmanager
def telemetry_off() -> Iterator[None]:
    """Spares each compilation the measurements that torch takes of it for its logs.

    They flush the processor's cache and serialise every setting, which takes longer than to compile
    one small operation. With `TORCH_LOGS` or `TORCH_TRACE` set, they are taken.
    """
    from torch._dynamo import guards, utils

    costs = [
        (guards, "profile_guard_manager", 0.0),
        (utils, "_get_dynamo_config_for_logging", None),
        (utils, "_scrubbed_inductor_config_for_logging", None),
        (utils, "_functorch_config_for_logging", None),
        (utils, "_compiler_config_for_logging", None),
    ]
    with ExitStack() as stack:
        if not {"TORCH_LOGS", "TORCH_TRACE"} & os.environ.keys():
            for module, name, result in costs:
                if hasattr(module, name):
                    stack.enter_context(mock.patch.object(module, name, lambda *_, r=result: r))
        yield


@contextmanager
def graph_caches_off() -> Iterator[None]:
    """Turns off the caches of graphs, but not that of kernels, whose key is their whole source."""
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


def converter_of(compiled: Callable[..., Any]) -> object:
    """Returns the object by which `around_frames` knows the frames under a compiled function."""
    return inspect.getclosurevars(compiled).nonlocals.get("callback")


def is_converted(result: Any) -> bool:
    """Whether a conversion in `around_frames` gave new code, as opposed to skipping the frame."""
    return result.guarded_code is not None


@contextmanager
def around_frames(wrap: Callable[[object, CodeType, Callable[[], Any]], Any]) -> Iterator[None]:
    """`wrap` gets the converter and the code of each frame, and a function that converts it.

    If it returns `None`, that frame and everything that it calls run eagerly, this one time.
    """
    from torch._dynamo.convert_frame import CatchErrorsWrapper
    from torch._dynamo.types import ConvertFrameReturn

    original: Any = CatchErrorsWrapper.__call__

    def __call__(converter: object, frame: Any, *rest: object) -> Any:
        result = wrap(converter, frame.f_code, lambda: original(converter, frame, *rest))
        if result is None:
            return ConvertFrameReturn(_skipping(callees_too=True), apply_to_code=False)
        return result

    with mock.patch.object(CatchErrorsWrapper, "__call__", __call__):
        yield


@contextmanager
def kept_out(
    is_opaque: Callable[[object], bool], is_untraced: Callable[[CodeType], bool]
) -> Iterator[None]:
    """Breaks the graph at a call to an opaque value, and at one to a function of untraced code."""
    from torch._dynamo import trace_rules
    from torch._dynamo.guards import GuardBuilder
    from torch._dynamo.variables.builder import VariableBuilder
    from torch._dynamo.variables.misc import DelayGraphBreakVariable

    wrap: Any = VariableBuilder._wrap
    check: Any = trace_rules.check_verbose

    def _wrap(builder: Any, value: object) -> Any:
        if not is_opaque(value):
            return wrap(builder, value)
        builder.install_guards(GuardBuilder.TYPE_MATCH)
        return DelayGraphBreakVariable(source=builder.source, msg=OURS)

    def check_verbose(function: Any, *args: Any, **kwargs: Any) -> Any:
        is_being_inlined = hasattr(type(function), "get_code")
        if is_being_inlined and is_untraced(function.get_code()):
            return trace_rules.SkipResult(True, OURS)
        return check(function, *args, **kwargs)

    with (
        mock.patch.object(VariableBuilder, "_wrap", _wrap),
        mock.patch.object(trace_rules, "check_verbose", check_verbose),
    ):
        yield


@contextmanager
def collecting_breaks() -> Iterator[dict[int, tuple[str, traceback.StackSummary]]]:
    """Gives the message and traced stack of each graph break that dynamo has not taken back."""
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
    """Gives a list that, once the block has ended, names the guards that failed in it."""
    from torch._dynamo.utils import guard_failures

    before = {code: len(failures) for code, failures in guard_failures.items()}
    reasons: list[str] = []
    yield reasons
    for code, failures in guard_failures.items():
        found = (str(failure).partition("\n")[0] for failure in failures[before.get(code, 0) :])
        reasons += dict.fromkeys(
            f"{code.co_name}: {text.partition(': ')[2] or text}" for text in found
        )


def _skipping(*, callees_too: bool) -> Any:
    frames: Any = torch._C._dynamo.eval_frame
    skip, usual = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
    return frames._FrameExecStrategy(skip, skip if callees_too else usual)


@contextmanager
def never_traced(functions: Iterable[Any], *, nor_callees: bool) -> Iterator[None]:
    """Disables `functions` for dynamo, in place and without the frame of a wrapper."""
    frames: Any = torch._C._dynamo.eval_frame
    strategy = _skipping(callees_too=nor_callees)
    with ExitStack() as stack:
        for function in set(functions):
            if "_torchdynamo_disable" not in vars(function):
                break_at(function)
                frames.set_code_exec_strategy(function.__code__, strategy)
                stack.callback(vars(function).pop, "_torchdynamo_disable")
                stack.callback(frames.reset_code, function.__code__)
        yield


def backward_not_traced() -> AbstractContextManager[None]:
    """Keeps dynamo out of autograd's engine, since a graph's backward is compiled with it."""
    return never_traced([torch.autograd.graph._engine_run_backward], nor_callees=True)


def break_at(function: Any) -> None:
    """Makes dynamo break the graph wherever it meets a call to `function`."""
    vars(function).update(_torchdynamo_disable=True, _torchdynamo_disable_msg=OURS)


def only_inlined(function: Any) -> None:
    """Lets tracing go through `function`, but never start in it."""
    from torch._dynamo.eval_frame import skip_code

    skip_code(function.__code__)


def frame_hook_setter() -> Callable[[Any], Any]:
    """Returns the function that swaps this thread's frame hook. `None` turns compiling off."""
    return torch._C._dynamo.eval_frame.set_eval_frame
