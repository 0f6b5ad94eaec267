"""States each promise: the probe that tries it, what must be seen, and what to do otherwise.

A judge returns what it saw, or raises `Broken` with what it saw instead.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

import torch.distributed as dist

from ... import _settings
from ..._base.words import counted
from ..._ci.journal.reader import Result
from ..._compile import backends
from ..._devices import Device
from ..._outcomes.events import Kind
from ..._processes import fork_safety
from .probing import Probe, Seen

_REPORT = "report it, with the output of doctor --json"


class Broken(Exception):
    """Says what was seen in place of what was promised."""


@dataclass(frozen=True)
class Promise:
    name: str
    probe: Probe
    judge: Callable[[Seen, Device], str]
    advice: str
    why_not: Callable[[Device], str | None] = lambda device: None
    """This returns the reason why the promise cannot be tried on a device, if it cannot."""


def _variants(seen: Seen, device: Device) -> str:
    results = seen.of("sum")
    ran = [result for result in results if "does not support" not in result.reason]
    if len(results) != 3 or not ran:
        raise Broken(f"{len(ran)} of 3 variants ran{_last_words(seen)}")
    for result in ran:
        _require(result, passes=True)
    return f"one test passed as {counted(len(ran), 'variant')}, each with its device and dtype"


def _precision(seen: Seen, device: Device) -> str:
    _passed(seen, "matches_reference")
    return "a float32 convolution matches float64, with no tolerance set"


def _device_assert(seen: Seen, device: Device) -> str:
    _passed(seen, "1_before")
    _failed(seen, "2_culprit")
    if device.reports_errors_once:
        _passed(seen, "3_after")
        return "a bad index failed its own test, and the device went on working"
    if seen.of("3_after") or "1 test did not run" not in seen.output:
        raise Broken("the run went on after the test that tripped the assert")
    return "a bad index failed its own test, and the run stopped"


def _restart(seen: Seen, device: Device) -> str:
    _failed(seen, "1_culprit")
    _passed(seen, "2_after")
    return f"run went on after {'a crash' if device.type == 'cpu' else 'a device assert'}"


def _leak(seen: Seen, device: Device) -> str:
    _passed(seen, "clean")
    leaked = _failed(seen, "leaking", r"leaked [\d,]+ bytes")
    return f"a test that {leaked} failed, and a first matmul passed"


def _timeout(seen: Seen, device: Device) -> str:
    _failed(seen, "1_spinning", r"(?s)in test_1_spinning\n.*longer than its timeout")
    _passed(seen, "2_next")
    seconds = _one(seen, "1_spinning").seconds
    return f"a loop failed after {seconds:.1f} s, with its stack, and the next test passed"


def _kernel_timeout(seen: Seen, device: Device) -> str:
    if not seen.status or not re.search(r"(?s)longer than its timeout.*test_endless", seen.output):
        raise Broken(f"an endless kernel was not named as a timeout{_last_words(seen)}")
    return "an endless kernel ended its process, which named the test and the line"


def _start(seen: Seen, device: Device) -> str:
    took = f"{_passed(seen, '2_start').seconds:.2f} s a test"
    took += f", and {_one(seen, '1_collective').seconds:.1f} s for the first"
    if _one(seen, "3_forked").verdict is Kind.PASS:
        return f"ranks are forked: {took}"
    is_asked = _settings.current().start_method == "spawn"
    if why := "TORCHTESTKIT_START_METHOD=spawn" if is_asked else fork_safety.platform_hazard():
        return f"ranks are fresh interpreters ({why}): {took}"
    said = re.search(r"which is slower: (.*)\.", seen.output)
    raise Broken(f"ranks are not forked{f', because {said[1]}' if said else ''}: {took}")


def _collective(seen: Seen, device: Device) -> str:
    _passed(seen, "1_collective")
    ranks = "1 rank, for lack of a second device" if _lacks_a_second(device) else "2 ranks"
    return f"an all-reduce is right with {device.backend} on {ranks}"


def _crashed_rank(seen: Seen, device: Device) -> str:
    _failed(seen, "1_crash", r"(?i)rank 1 .*(killed|exited)")
    seconds = _one(seen, "1_crash").seconds
    return f"the test failed in {seconds:.1f} s, and named the rank{_on_two(device)}"


def _deadlock(seen: Seen, device: Device) -> str:
    _failed(seen, "2_deadlock", r"(?s)Deadlock.*all_reduce.*broadcast")
    seconds = _one(seen, "2_deadlock").seconds
    return f"the test failed in {seconds:.1f} s, with each rank's call{_on_two(device)}"


def _compiled(seen: Seen, device: Device) -> str:
    seconds = _passed(seen, "silu").seconds
    if not (graphs := re.search(r"1 compiled \((\d+ graphs?)", seen.output)):
        raise Broken("the variant passed, but the run does not say that it compiled")
    return f"{backends.backend_for(device.type)} compiled {graphs[1]} in {seconds:.1f} s"


def _one(seen: Seen, test: str) -> Result:
    if not (results := seen.of(test)):
        raise Broken(f"test_{test} has no result{_last_words(seen)}")
    return results[0]


def _passed(seen: Seen, test: str) -> Result:
    _require(result := _one(seen, test), passes=True)
    return result


def _failed(seen: Seen, test: str, pattern: str = "") -> str:
    """Requires that `test` failed with `pattern` in its text, and returns what matched."""
    _require(result := _one(seen, test), passes=False)
    found = re.search(pattern, "\n".join(each["text"] for each in result.failures or ()))
    if found is None or not seen.status:
        raise Broken(f"test_{test} failed in the wrong way: {_said(result)}")
    return found[0]


def _require(result: Result, *, passes: bool) -> None:
    if not (result.verdict is Kind.PASS if passes else result.is_problem):
        name, said = result.test.rpartition(".")[2], _said(result)
        wanted = f"{name} should {'pass' if passes else 'fail'}"
        raise Broken(f"{wanted}, but its verdict is {result.verdict.value}{said and f': {said}'}")


def _said(result: Result) -> str:
    text = result.failures[0]["message"] if result.failures else result.reason
    return " ".join(text.split())[:300]


def _last_words(seen: Seen) -> str:
    if seen.status is None:
        return "; its process hung, and was killed"
    lines = seen.output.strip().splitlines() or ["nothing"]
    errors = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\b", line)]
    return f"; its process ended with status {seen.status}, saying {(errors or lines)[-1][:300]}"


def _lacks_a_second(device: Device) -> bool:
    return device.one_per_rank and device.count() < 2


def _on_two(device: Device) -> str:
    return " (with gloo, on one device)" if _lacks_a_second(device) else ""


def _no_asserts(device: Device) -> str | None:
    if device.type == "cpu":
        return "the CPU raises its errors at once; TORCHTESTKIT_DEVICES=cpu,sim tries this"
    return None


def _no_count(device: Device) -> str | None:
    return f"{device.type} does not count its memory" if device.allocated() is None else None


def _no_endless_kernel(device: Device) -> str | None:
    if device.type in ("cpu", "cuda") or device.is_simulated:
        return None
    return f"an endless kernel on {device.type} might freeze the machine"


def _no_ranks(device: Device) -> str | None:
    if not dist.is_available():
        return "this torch was built without torch.distributed"
    if device.backend is None:
        return f"{device.type} has no collective backend"
    if device.ships_with_torch and not dist.is_backend_available(device.backend):
        return f"this torch was built without {device.backend}"
    return None


def _no_two_ranks(device: Device) -> str | None:
    if _lacks_a_second(device) and device.type != "cuda":
        return _no_ranks(device) or f"it takes two {device.type} devices"
    return _no_ranks(device)


_BASICS = Probe(
    "in_one_process",
    ("test_sum", "test_matches_reference", "Leak", "Timeout"),
    switches={"TORCHTESTKIT_LEAK_CHECK": "1"},
)
_RANKS = Probe("ranks", ())
_COMPILED = Probe("compiled", (), switches={"TORCHTESTKIT_COMPILE": "only"}, seconds=600)

PROMISES = (
    Promise("variants", _BASICS, _variants, "check the driver, and that torch can use the device"),
    Promise("precision", _BASICS, _precision, "unset NVIDIA_TF32_OVERRIDE, or " + _REPORT),
    Promise("leak", _BASICS, _leak, "do not rely on the leak check here; " + _REPORT, _no_count),
    Promise("timeout", _BASICS, _timeout, "see that nothing blocks signals, or " + _REPORT),
    Promise(
        "device-assert",
        Probe("faults", ("Assert",)),
        _device_assert,
        "set CUDA_LAUNCH_BLOCKING=1 to find a culprit meanwhile, and " + _REPORT,
        _no_asserts,
    ),
    Promise(
        "restart",
        Probe("faults", ("Restart",), runner=("torchtestkit", "run")),
        _restart,
        "see that the temporary folder has room, or " + _REPORT,
    ),
    Promise(
        "kernel-timeout",
        Probe("faults", ("Kernel",)),
        _kernel_timeout,
        "give your CI job a time limit of its own, and " + _REPORT,
        _no_endless_kernel,
    ),
    Promise(
        "rank-start",
        _RANKS,
        _start,
        "remove that cause, or accept the cost with TORCHTESTKIT_START_METHOD=spawn",
        _no_ranks,
    ),
    Promise(
        "collective",
        _RANKS,
        _collective,
        "see that loopback is up and /dev/shm has room; NCCL_DEBUG=INFO says more",
        _no_ranks,
    ),
    Promise("crashed-rank", _RANKS, _crashed_rank, _REPORT, _no_two_ranks),
    Promise("deadlock", _RANKS, _deadlock, "set a short @timeout, and " + _REPORT, _no_two_ranks),
    Promise(
        "compile",
        _COMPILED,
        _compiled,
        "inductor needs a C++ compiler, and triton on a GPU; "
        "TORCHTESTKIT_COMPILE_BACKEND=aot_eager needs neither",
    ),
)
