"""A whole front end for bare functions, which shows that the engine needs no `TestCase`."""

import sys

from torchtestkit._base.module_files import module_file
from torchtestkit._execution import engine
from torchtestkit._execution.interfaces import Address, Test
from torchtestkit._execution.recorder import Recorder
from torchtestkit._ranks.choose_executor import choose_executor
from torchtestkit._variants.attach import marks_on
from torchtestkit._variants.case import Case, Source
from torchtestkit._variants.variant import Variant


class FunctionTest(Test):
    def __init__(self, function, variant):
        name = function.__name__
        source = Source(function.__module__, name, function, [marks_on(function)])
        super().__init__(name, Case(name, variant, source, ("device",) if variant.device else ()))

    def address(self):
        module = module_file(vars(sys.modules[self.case.source.owner]))
        return Address(module, self.case.name, front_end=__name__)


def run_in_child(function, assignment):
    place = assignment.place
    variant = Variant(device="cpu", world_size=place.world_size) if place else Variant()
    assignment.execute(FunctionTest(function, variant))


def verdict(function, **variant):
    test = FunctionTest(function, Variant(**variant))
    return engine.run(test, choose_executor(test.case), Recorder(), may_rerun=True)
