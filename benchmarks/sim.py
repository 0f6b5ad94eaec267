"""The simulated accelerator: how right it is, and what it and the health guard cost.

    python benchmarks/sim.py [operators] [planted] [step] [flat] [health]

`operators` and `planted` take minutes and are not timed. The others take about a minute.
"""

from __future__ import annotations

import argparse
import functools
import gc
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from subprocess import PIPE

from common import Claim, machine, readable

EXAMPLES = Path(__file__).parent.parent / "examples"
PROGRAMS = Path(__file__).parent.parent / "test/_sim/programs"
PASSES = ("forward", "backward")
OUTCOMES = ("same", "unsupported", "error", "wrong", "crash")


def install_sim():
    os.environ["TORCHTESTKIT_DEVICES"] = "cpu,sim"
    from torchtestkit import _devices

    _devices.selected()


def operators(options):
    """One process works down torch's OpInfo list. After a crash, another goes on from there."""
    results, position = {}, 0
    while position is not None:
        command = [sys.executable, __file__, *sys.argv[1:], f"--worker={position}"]
        worker = subprocess.run(command, capture_output=True, text=True)
        lines = [json.loads(line) for line in worker.stdout.splitlines() if line.startswith('["')]
        if not lines:
            sys.exit(f"The worker did not start:\n{worker.stderr}")
        for name, which, outcome, detail, _ in lines:
            results[name, which] = outcome, detail
        position = lines[-1][-1]
    print(f"\n| Pass | Operators | {' | '.join(OUTCOMES)} | Share |\n{'|---' * 8}|")
    for which in PASSES:
        found = [outcome for (_, w), (outcome, _) in results.items() if w == which and outcome]
        counts = " | ".join(str(found.count(outcome)) for outcome in OUTCOMES)
        share = 100 * found.count("same") / (len(found) or 1)
        print(f"| {which} | {len(found)} | {counts} | {share:.1f}% |")
        Claim(f"operators that agree on sim, {which}", share, at_least=99, unit="%").record()
        bad = found.count("wrong") + found.count("crash")
        Claim(f"operators that are wrong or crash on sim, {which}", bad, 0, 0, unit="").record()
    print()
    for (name, which), (outcome, detail) in results.items():
        if outcome not in (None, "same"):
            print(f"{name}, {which}: {outcome}. {detail}")


def operator_worker(options):
    """Prints a line before each pass and after it. Its last field says where to go on."""
    install_sim()
    import torch
    from torch.testing._internal.common_methods_invocations import op_db

    from torchtestkit._sim import context, findings, generators

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # The samples are small, and threads would only wait for each other.
    generators._SALT = 0  # The CPU's stream, so that random operators can be compared too.
    chosen = [info for info in op_db if not options.only or info.full_name in options.only]
    jobs = [(info, which) for info in chosen for which in PASSES]
    for position, (info, which) in list(enumerate(jobs))[options.worker :]:
        following = position + 1 if jobs[position + 1 :] else None
        print(json.dumps([info.full_name, which, "crash", "", following]), flush=True)
        try:
            outcome, detail = compare(info, which, getattr(torch, options.dtype or "", None)), ""
        except findings.Unsupported as error:
            outcome, detail = "unsupported", str(error)
        except Exception as error:
            outcome = "wrong" if isinstance(error, Wrong) else "error"
            detail = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        print(json.dumps([info.full_name, which, outcome, detail, following]), flush=True)
        if context.state.fault:
            return


class Wrong(Exception):
    pass


def compare(info, which, dtype):
    """Returns "same", or `None` if the CPU has no such pass to compare with."""
    import torch
    from torch.utils._pytree import tree_leaves, tree_map

    backward = which == "backward"
    supported = info.supported_backward_dtypes("cpu") if backward else info.supported_dtypes("cpu")
    if dtype is None:
        dtype = min(supported, key=lambda d: (d != torch.float32, str(d)), default=None)
    if dtype not in supported or (backward and not info.supports_autograd):
        return None
    outcome = None
    torch.manual_seed(0)
    for sample in info.sample_inputs("sim", dtype, requires_grad=backward):
        on_sim = tree_map(as_leaf, (sample.input, sample.args, sample.kwargs))
        try:
            expected = evaluate(info, tree_map(twin_on_cpu, on_sim), backward)
        except Exception:
            continue  # A sample that only an accelerator takes.
        actual = evaluate(info, on_sim, backward)
        torch.sim.synchronize()
        if info.has_nondeterministic_output or info.name.removeprefix("new_").startswith("empty"):
            actual, expected = ([x.shape for x in tree_leaves(y)] for y in (actual, expected))
        try:
            torch.testing.assert_close(actual, expected, equal_nan=True, check_device=False)
        except AssertionError as error:
            raise Wrong(error) from None
        outcome = "same" if expected or not backward else outcome
    return outcome


def as_leaf(value):
    """Samples are made with grad mode off, so a view among them would get no gradient."""
    return value.detach().requires_grad_() if getattr(value, "requires_grad", False) else value


def twin_on_cpu(value):
    """A tensor keeps its strides and its offset, which some operators read."""
    import torch

    if isinstance(value, str | torch.device) and str(value).startswith("sim"):
        return "cpu"
    if not isinstance(value, torch.Tensor):
        return value
    storage = value.untyped_storage().cpu().clone()
    twin = torch.empty(0, dtype=value.dtype)
    twin.set_(storage, value.storage_offset(), value.shape, value.stride())
    twin = twin.conj() if value.is_conj() else twin
    return (twin._neg_view() if value.is_neg() else twin).requires_grad_(value.requires_grad)


def evaluate(info, arguments, backward):
    """The outputs or, for the backward pass, the gradients of the inputs."""
    import torch
    from torch.utils._pytree import tree_leaves

    first, args, kwargs = arguments
    torch.manual_seed(1)
    outputs = tree_leaves(info(first, *args, **kwargs))
    if not backward:
        return [str(x) if isinstance(x, str | torch.dtype) else x for x in outputs]
    inputs, outputs = (
        [x for x in tree_leaves(values) if isinstance(x, torch.Tensor) and x.requires_grad]
        for values in (arguments, outputs)
    )
    if not (inputs and outputs):
        return []
    dense = [x.to_dense() for x in outputs]
    # Real weights on magnitudes, since the phase of a complex eigenvector is arbitrary.
    torch.manual_seed(2)
    loss = sum(
        ((x.abs() if x.is_complex() else x) * torch.rand(x.shape).to(x.device)).sum() for x in dense
    )
    return list(torch.autograd.grad(loss, inputs, allow_unused=True))


def trainer(device, width, tokens):
    """Returns a function that takes one training step, and returns its seconds."""
    import torch

    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(8, tokens, width).to(device)

    def run():
        started = time.process_time()
        optimizer.zero_grad()
        loss = model(batch).pow(2).mean()
        loss.backward()
        optimizer.step()
        loss.item()
        return time.process_time() - started

    return run


def step_worker(options):
    """Takes a step for each line of input, which gives the width and the number of tokens."""
    import torch

    torch.set_num_threads(1)
    trainers = functools.cache(trainer)
    for line in sys.stdin:
        print(trainers(options.stepper, *map(int, line.split()))(), flush=True)


def step(options):
    """The CPU has a process with no simulator in it. The two processes take turns."""

    def start(device):
        command = [sys.executable, __file__, f"--stepper={device}"]
        env = os.environ | {"TORCHTESTKIT_SIMULATE": "cuda" if device == "cuda" else "off"}
        return subprocess.Popen(command, env=env, text=True, stdin=PIPE, stdout=PIPE)

    def seconds(worker, *sizes):
        print(*sizes, file=worker.stdin, flush=True)
        return float(worker.stdout.readline())

    print("\n| Two-layer transformer, AdamW, batch of 8 | cpu | sim | Ratio |\n|---|---|---|---|")
    with start("cpu") as plain, start("cuda") as simulated:
        for width, tokens, most in ((32, 16, 3), (128, 64, 2), (256, 128, 2)):
            rounds = [[seconds(w, width, tokens) for w in (plain, simulated)] for _ in range(33)]
            cpu, sim = map(statistics.median, zip(*rounds[3:], strict=True))
            times = f"{readable(cpu)} | {readable(sim)} | {sim / cpu:.2f}x"
            print(f"| width {width}, {tokens} tokens | {times} |")
            Claim(f"a step on sim over one on cpu, width {width}", sim / cpu, at_most=most).record()


def flat(options):
    """Counts Python's live blocks, which is all that the race checker allocates."""
    install_sim()
    import torch

    torch.set_num_threads(1)
    model, history = torch.nn.Linear(4, 1, device="sim"), torch.zeros(10_000, device="sim")
    optimizer, counts = torch.optim.SGD(model.parameters(), lr=0.01), {}
    for number in range(10_000):
        with torch.sim.stream(side := torch.sim.Stream()):
            batch = torch.ones(4, pin_memory=True).to("sim", non_blocking=True)
        torch.sim.current_stream().wait_event(side.record_event())
        batch.record_stream(torch.sim.current_stream())
        optimizer.zero_grad()
        (loss := model(batch).sum()).backward()
        optimizer.step()
        history[number] = loss.detach()
        if number + 1 in (2_000, 10_000):
            gc.collect()
            counts[number + 1] = sys.getallocatedblocks()
    growth = (counts[10_000] - counts[2_000]) / 8_000
    print(f"\nLive blocks by step, with a new stream in each and no wait of the host: {counts}")
    Claim("blocks that the race checker keeps for each step", growth, at_most=0.1, unit="").record()


def planted(options):
    """Runs the planted bugs again and again, and the right programs once."""
    env = os.environ | {"TORCHTESTKIT_SIMULATE": "cuda"}

    def endings(*modules):
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "unittest", *modules]
            report = env | {"TORCHTESTKIT_REPORT": folder}
            subprocess.run(command, cwd=PROGRAMS, env=report, capture_output=True)
            records = map(json.loads, next(Path(folder).iterdir()).read_text().splitlines())
            return {record["finish"]: record for record in records if "finish" in record}

    def is_found(record):
        kinds = {failure["type"].rpartition(".")[2] for failure in record.get("failures", ())}
        return "Race" in kinds or ("Refusals" in record["finish"] and bool(kinds - {"Timeout"}))

    runs = [endings("bugs", "bugs_in_ranks") for _ in range(options.runs)]
    always = sum(all(is_found(run[test]) for run in runs) for test in runs[0])
    right = [record["verdict"] for record in endings("right", "right_in_ranks").values()]
    print(f"\n{always} of {len(runs[0])} planted bugs failed in {len(runs)} runs of {len(runs)}.")
    print(f"{right.count('pass')} of {len(right)} right programs passed.")
    Claim("planted bugs that were missed", len(runs[0]) - always, 0, 0, unit="").record()
    Claim("right programs that did not pass", len(right) - right.count("pass"), 0, 0, "").record()


# Imported by each example in the runner and in every rank, to time all of the guard's runs.
STOPWATCH = """
import contextlib, os, time
from torchtestkit._execution import guards, plugins

@contextlib.contextmanager
def timed(*test, guard=guards.health.check_devices):
    started = time.perf_counter()
    with guard(*test):
        entering = time.perf_counter() - started
        yield
        started = time.perf_counter()
    seconds = entering + time.perf_counter() - started
    with open(os.environ["GUARD_TIMES"], "a") as file:
        file.write(f"{seconds}\\n")

plugins.kits_guards[plugins.kits_guards.index(guards.health.check_devices)] = timed
"""


def health(options):
    """Times the guard itself: the difference between two whole runs would be all noise."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "stopwatch.py").write_text(STOPWATCH)
        for example in EXAMPLES.glob("test_*.py"):
            (folder / example.name).write_text(f"{example.read_text()}\nimport stopwatch\n")
        env = os.environ | {
            "GUARD_TIMES": str(folder / "times"),
            "TORCHTESTKIT_DEVICES": "sim",
            "TORCHTESTKIT_COMPILE_BACKEND": "aot_eager",
        }
        started = time.perf_counter()
        command = [sys.executable, "-m", "unittest"]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"The examples failed on sim:\n{done.stderr}")
        whole = time.perf_counter() - started
        times = list(map(float, (folder / "times").read_text().split()))
    print("\n| The examples on sim | Runs of the guard | Their sum | Share |\n|---|---|---|---|")
    share = 100 * sum(times) / whole
    print(f"| {readable(whole)} | {len(times)} | {readable(sum(times))} | {share:.3f}% |")
    Claim("the health guard's share of the examples", share, at_most=2, unit="%").record()


def main():
    parts = {part.__name__: part for part in (operators, planted, step, flat, health)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="these operators alone")
    parser.add_argument("--dtype", help="by default float32, or one that the operator supports")
    parser.add_argument("--worker", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--runs", type=int, default=20, help="of the planted bugs")
    parser.add_argument("--stepper", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"{unknown.pop()} is none of {', '.join(parts)}")
    if options.worker is not None:
        return operator_worker(options)
    if options.stepper is not None:
        return step_worker(options)
    print(machine())
    for name in options.parts or parts:
        parts[name](options)
    return None


if __name__ == "__main__":
    main()
