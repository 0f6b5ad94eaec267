"""Fixtures of every scope, around tests that run in processes of their own."""

import logging
import multiprocessing
import os
import threading

import pytest
import torch
import torch.distributed as dist

import torchtestkit as kit
from torchtestkit.assertions import assertEqualAcrossRanks, make_tensor

PATCHED = False


def log(*words):
    with open(os.environ["SAMPLE_LOG"], "a") as file:
        print(*words, file=file)


@pytest.fixture(autouse=True)
def patched(monkeypatch):
    monkeypatch.setitem(globals(), "PATCHED", True)


@pytest.fixture(scope="module")
def costly():
    log("costly", "set up")
    os.environ.update(FROM_A_WIDE_FIXTURE="1", RANK="0")
    yield lambda: "cannot be pickled"
    log("costly", "torn down")


@pytest.fixture
def group(rank):
    yield dist.new_group([0, 1]), torch.rand(2)
    log("teardown", rank)


@kit.world_sizes(2, 3)
@kit.dtypes(torch.float32)
def test_sum(device, dtype, rank, world_size, tmp_path, costly, group):
    assert PATCHED and costly() and os.environ["FROM_A_WIDE_FIXTURE"]
    assert torch.get_default_dtype() is torch.float64  # The conftest has set it.
    dist.all_reduce(x := torch.ones((), device=device, dtype=dtype))
    assert (x, rank, rank) == (world_size, dist.get_rank(), int(os.environ["RANK"]))
    (tmp_path / str(rank)).touch()
    assertEqualAcrossRanks([make_tensor(2), group[1]])
    assert len(list(tmp_path.iterdir())) == world_size


@kit.isolated
def test_isolated(costly, capsys, pytestconfig):
    print("seen")
    assert capsys.readouterr().out == "seen\n"
    assert PATCHED and str(os.getpid()) != os.environ["RUNNER"]
    assert pytestconfig.getoption("answer") == "42"


@kit.world_sizes(2)
def test_one_rank_fails(rank):
    logging.getLogger("theirs").warning("logged")
    assert [rank] == [0]


@kit.world_sizes(2)
def test_skips():
    pytest.skip("in a rank")


@kit.world_sizes(2)
def test_xfails():
    pytest.xfail("in a rank")


@kit.isolated
@pytest.mark.parametrize("error", ["KeyError", "OSError", "none"])
def test_marks_itself(request, error):
    request.applymarker(pytest.mark.xfail(reason="marked late", raises=KeyError, strict=True))
    if error != "none":
        raise {"KeyError": KeyError, "OSError": OSError}[error]


class TestMarkedByAFixture(kit.MultiProcessTestCase):
    @pytest.fixture(autouse=True)
    def known_bug(self, request):
        request.node.add_marker(pytest.mark.xfail(reason="marked late"))

    def test_it(self):
        assert self.rank == 0


@pytest.fixture
def bad_teardown():
    yield
    raise OSError("in the teardown")


@kit.world_sizes(2)
def test_bad_teardown(bad_teardown): ...


@kit.isolated
def test_crashes():
    os.abort()


@kit.isolated
def test_records(record_property): ...


@kit.isolated
def test_no_such_fixture(nowhere): ...


@pytest.fixture(scope="module")
def absent():
    pytest.skip("in a wide fixture")


@kit.isolated
def test_wide_skip(absent): ...


@pytest.mark.parametrize("a", [1, 2])
class TestDeepSpeedsForm(kit.MultiProcessTestCase):
    world_size = [1, 2]

    @classmethod
    def setUpClass(cls):
        cls.has_group = dist.is_initialized()

    @pytest.mark.world_size(3)
    @pytest.mark.sequential
    @pytest.mark.parametrize("b,c", [(1, 2)])
    def test_stacked(self, a, b, c, tmpdir, costly):
        assert (self.has_group, dist.get_world_size(), b, c) == (True, 3, 1, 2)
        self.assertEqualAcrossRanks(str(tmpdir))

    def test_starts_a_child(self, rank, world_size):
        assert PATCHED and (rank, world_size) == (dist.get_rank(), dist.get_world_size())
        child = multiprocessing.get_context("fork").Process(target=int)
        child.start()
        child.join()
        assert child.exitcode == 0


@pytest.fixture(scope="module")
def threaded():
    threading.Thread(target=(done := threading.Event()).wait, daemon=True).start()
    yield
    done.set()


@kit.isolated
def test_names_what_cannot_be_shared(threaded): ...


@pytest.fixture(scope="class")
def bad_wide_teardown():
    yield
    raise OSError("in a wide teardown")


class TestUnnamed(kit.MultiProcessTestCase):
    @pytest.fixture(autouse=True)
    def like_a_plugins(self, threaded, bad_wide_teardown): ...

    def test_first(self):
        assert threading.active_count() > 1

    def test_last(self): ...
