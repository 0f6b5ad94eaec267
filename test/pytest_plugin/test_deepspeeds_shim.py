"""The shim on the migration page runs a class that was written for DeepSpeed's harness."""

import re

from test.pytest_plugin.support import UnderPytest
from test.support import ROOT, slow_tier

PAGE = (ROOT / "docs/migration.md").read_text(encoding="utf-8")
SHIM = re.search(r"(?s)## From DeepSpeed.*?```python\n(.*?)```", PAGE)[1]


@slow_tier
class TestShim(UnderPytest):
    env = {"TORCHTESTKIT_START_METHOD": "fork"}
    files = {
        "common.py": SHIM,
        "test_x.py": """
            import pytest, torch.distributed as dist
            from common import DistributedTest

            class TestFolder(DistributedTest):
                @pytest.mark.parametrize("world_size", [3])
                def test(self, world_size, class_tmpdir):
                    class_tmpdir.join(str(dist.get_rank())).write("")
                    dist.barrier()
                    assert len(class_tmpdir.listdir()) == world_size

            class TestNoGroup(DistributedTest):
                init_distributed = False
                def test(self): assert not dist.is_initialized()
        """,
    }

    def test_it_is_short(self):
        self.assertLess(len(SHIM.splitlines()), 20)

    def test_verdicts(self):
        self.check_all("Test", ["FolderCPU.test_world_size_3_cpu", "NoGroupCPU.test_cpu"])
