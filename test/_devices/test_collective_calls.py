"""Observers hear of every call to a process group, and change nothing about it."""

import unittest

from test.support import Project


class TestObservers(unittest.TestCase):
    def test_what_they_hear(self):
        source = """
            import weakref
            from datetime import timedelta
            import torch, torch.distributed as dist
            import torch.distributed._functional_collectives as functional
            from torchtestkit._devices import collective_calls

            class Listener(collective_calls.Observer):
                def __init__(self): self.heard = []
                def call_begins(self, call):
                    call.notes[self] = call.operator
                    assert call.group is dist.group.WORLD
                    self.heard.append((call.operator, len(call.inputs), len(call.outputs)))
                def call_ended(self, call, error):
                    if error: self.heard.append(type(error))
                def wait_begins(self, notes, timeout): self.heard.append((notes, timeout))
                def bypassed(self, method): self.heard.append(method)

            class Strict(collective_calls.Observer):
                def call_begins(self, call):
                    if call.inputs[0].dtype == torch.int8: raise TypeError("refused")

            def heard(*expected):
                assert first.heard == second.heard == list(expected), first.heard
                first.heard, second.heard = [], []

            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
            for observer in (first := Listener(), second := Listener(), Strict()):
                collective_calls.observe(observer)
            x = torch.ones(2)

            dist.all_gather([torch.empty(2)], x)
            heard(("allgather_", 1, 1), (["allgather_"], None))

            works = [dist.all_reduce(x, async_op=True), dist.broadcast(x, 0, async_op=True)]
            works.pop(0).wait(timedelta(seconds=9))
            heard(("allreduce_", 1, 1), ("broadcast_", 1, 1), (["allreduce_"], timedelta(0, 9)))
            assert weakref.ref(works.pop())() is None

            assert functional.all_reduce(x, "sum", dist.group.WORLD).tolist() == [1, 1]
            heard(("allreduce_", 1, 1))

            dist.group.WORLD._get_backend(x.device).allreduce([x]).wait()
            heard("allreduce", ([], None))

            try: dist.all_reduce(x.to(torch.int8))
            except TypeError: heard(("allreduce_", 1, 1), TypeError)
            else: raise AssertionError("not refused")

            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
            loss, first.heard, second.heard = model(x).sum(), [], []
            loss.backward()
            heard(("allreduce_", 1, 1))
            dist.destroy_process_group()
        """
        with Project(files={"main.py": source}) as project:
            run = project.command(["main.py"])
        self.assertEqual(run.status, 0, run)
