"""The tests that only pytest finds: functions with the kit's marks, and a plain one to adopt."""

import bodies
import pytest
import torch
import torch.distributed as dist

from torchtestkit import dtypes, world_sizes


@pytest.fixture
def label(request):
    return request.node.nodeid.rpartition("::")[2]


@dtypes(torch.float32)
@pytest.mark.parametrize("ending", bodies.ENDINGS)
def test_marked(device, dtype, ending, label):
    bodies.check(label, ending, bodies.scale(torch.ones(2, device=device, dtype=dtype)))


@world_sizes(2)
@pytest.mark.parametrize("ending", bodies.ENDINGS)
def test_markedranks(device, ending, label):
    dist.all_reduce(x := bodies.scale(torch.ones(2, device=device)))
    bodies.check(label, ending, x)


@pytest.mark.parametrize("ending", bodies.ENDINGS)
def test_plainfunction(ending, label):
    bodies.check(label, ending, bodies.scale(torch.ones(2, device=bodies.default_device())))
