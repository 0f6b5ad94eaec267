"""Fixtures that take file locks, which the runner, the server and each rank all ask for."""

import fcntl
import os
import time

import pytest
import torch.distributed as dist

import torchtestkit as kit


@pytest.fixture(scope="module", autouse=True)
def held_for_the_module():
    with open("module.lock", "w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        yield


@pytest.fixture(autouse=True, params=[0, fcntl.LOCK_NB], ids=["waiting", "trying"])
def held_for_the_test(request):
    with open("test.lock", "a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX | request.param)
        yield


@pytest.fixture
def held_for_a_moment(tmp_path):
    with open(tmp_path / "lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        os.mkdir(tmp_path / "alone")
        time.sleep(0.1)
        os.rmdir(tmp_path / "alone")


def test_in_the_runner(): ...


@kit.timeout(30)
@kit.world_sizes(3)
def test_in_ranks(held_for_a_moment):
    with open("test.lock") as file, pytest.raises(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    dist.barrier()
