"""Breaks the kit in the ways that `BREAK` names, each by the name of `doctor`'s promise."""

import contextlib
import os
import threading


def replace(name, make):
    """Returns a change that puts `make(the original)` in the place of a module's dotted `name`."""

    def change(module):
        *owners, last = name.split(".")
        for owner in owners:
            module = getattr(module, owner)
        setattr(module, last, make(getattr(module, last)))

    return change


def nothing(original):
    return lambda *args, **kwargs: None


def on_the_cpu(make_tensor):
    return lambda self, *shape, **options: make_tensor(self, *shape, **options).cpu().float()


def rounded(convolve):
    """Rounds float32 inputs to TF32's precision, whatever the switches say."""
    return lambda *xs: convolve(*(x.half().to(x.dtype) if x.itemsize == 4 else x for x in xs))


def with_a_thread(import_holder):
    def start_one_too(job):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        return import_holder(job)

    return start_one_too


def silent_about_crashes(diagnose):
    def forgiving(logs, *rest):
        if not any(log.exit_code == -9 and not log.ended_by_parent for log in logs):
            return diagnose(logs, *rest)
        for log in logs:
            log.body_ended, log.exit_code = True, 0
        return []

    return forgiving


KIT = "torchtestkit."
BREAKS = {
    "variants": (KIT + "_cases.device", "DeviceTestCase.make_tensor", on_the_cpu),
    "precision": ("torch.nn.functional", "conv2d", rounded),
    "leak": (KIT + "_devices.leaks", "Baseline.leaked", nothing),
    "timeout": (KIT + "_execution.guards.timeout", "limited", lambda _: unlimited),
    "device-assert": (KIT + "_devices.health", "check", nothing),
    "restart": (KIT + "_unittest.run_command.restarts", "Lane._has_more", nothing),
    "kernel-timeout": (KIT + "_processes.watchdog", "arm", nothing),
    "rank-start": (KIT + "_ranks.child.loading", "import_holder", with_a_thread),
    "collective": ("torch.distributed", "all_reduce", lambda f: lambda x: f(x.clone())),
    "crashed-rank": (KIT + "_ranks.diagnosis.merge", "diagnose", silent_about_crashes),
    "deadlock": (KIT + "_ranks.diagnosis.deadlock", "find", nothing),
    "compile": ("torch", "compile", lambda _: lambda function, **options: function),
}


def unlimited(*args):
    return contextlib.nullcontext()


def install(after_import):
    for promise in os.environ["BREAK"].split():
        module, name, make = BREAKS[promise]
        after_import(module, replace(name, make))
