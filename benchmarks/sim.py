"""The simulated accelerator: how right it is, and what it and the health guard cost.

    python benchmarks/sim.py [operators] [step] [health]

`operators` takes minutes and is not timed. The other two take under a minute.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

from common import Claim, machine, readable

EXAMPLES = Path(__file__).parent.parent / "examples"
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


def step(options):
    install_sim()
    import torch

    def trainer(device, width, tokens):
        torch.manual_seed(0)
        layer = torch.nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
        model = torch.nn.TransformerEncoder(layer, 2).to(device)
        optimizer = torch.optim.AdamW(model.parameters())
        batch = torch.randn(8, tokens, width).to(device)

        def run():
            started = time.perf_counter()
            optimizer.zero_grad()
            loss = model(batch).pow(2).mean()
            loss.backward()
            optimizer.step()
            loss.item()
            return time.perf_counter() - started

        return run

    print("\n| Two-layer transformer, AdamW, batch of 8 | cpu | sim | Ratio |\n|---|---|---|---|")
    for width, tokens in ((32, 16), (128, 64), (256, 128)):
        runs = [trainer(device, width, tokens) for device in ("cpu", "sim")]
        rounds = [[run() for run in runs] for _ in range(23)][3:]
        cpu, sim = map(statistics.median, zip(*rounds, strict=True))
        times = f"{readable(cpu)} | {readable(sim)} | {sim / cpu:.2f}x"
        print(f"| width {width}, {tokens} tokens | {times} |")
        Claim(f"a step on sim over one on cpu, width {width}", sim / cpu, at_most=3).record()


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
    parts = {part.__name__: part for part in (operators, step, health)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="these operators alone")
    parser.add_argument("--dtype", help="by default float32, or one that the operator supports")
    parser.add_argument("--worker", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"{unknown.pop()} is none of {', '.join(parts)}")
    if options.worker is not None:
        return operator_worker(options)
    print(machine())
    for name in options.parts or parts:
        parts[name](options)
    return None


if __name__ == "__main__":
    main()
