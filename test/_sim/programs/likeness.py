"""Is shared by the programs beside it, which run on the simulator and on real GPUs alike.

A planted bug marks the lines of its two accesses with "First" and "Then". It also checks its
result, since a wrong value is all that hardware can show.
"""

import torch

N = 1 << 16


def gpu():
    """Returns `torch.cuda`, or `torch.sim`."""
    return torch.get_device_module()


def stall():
    """Keeps the current stream busy for about 0.1 s, so that hardware loses the race."""
    if gpu() is torch.cuda:
        torch.cuda._sleep(200_000_000)


def ready(device, value=1.0):
    """Returns a tensor that every stream may use."""
    tensor = torch.full((N,), value, device=device)
    gpu().synchronize(device)
    return tensor


def expect(tensor, value):
    gpu().synchronize()
    if not bool((tensor == value).all()):
        raise AssertionError(f"Expected {value} everywhere, and found {tensor}.")
