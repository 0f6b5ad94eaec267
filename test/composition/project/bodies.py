"""The one body of every test in this project. It logs what is in force, and ends as it is told."""

import os
from pathlib import Path

import torch
import torch.distributed as dist

OPEN_HANDLES = []
ENDINGS = os.environ["ENDINGS"].split()


def default_device():
    return "cuda" if torch.cuda.is_available() else "cpu"


def scale(x):
    return x * (10 if torch.compiler.is_compiling() else 1)


def check(label, ending, x):
    """`label` names the variant. `x` is 1, or 10 if it was compiled, summed over the ranks."""
    if dist.is_initialized() and dist.get_rank() == 0:
        return
    value, log = x[0].item(), Path(os.environ["SAMPLE_LOG"])
    is_first = f"{label} " not in log.read_text()
    found = {
        "simulated": x.is_cuda,
        "compiled": value >= 10,
        "ranks": value in (2, 20),
        "seeded": torch.initial_seed() == 1234,
    }
    with log.open("a") as file:
        file.write(" ".join([label, *(word for word in found if found[word]), "\n"]))
    if ending in ("fails", "known") or (ending == "flaky" and is_first):
        raise AssertionError("planted")
    if ending == "leaks":
        OPEN_HANDLES.append(label)
    if ending == "dies" and is_first:
        x[torch.tensor([5], device=x.device)]
