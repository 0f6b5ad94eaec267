"""Takes from Linux what Windows lacks.

The names are those that the documentation of `signal`, `os`, `faulthandler` and `fcntl` marks as
Unix alone. `os.kill` there ends a process outright. torch's Windows build has no libuv, and its
`TCPStore` raises if asked for it, which is the default (pytorch issue 196855).
"""

import faulthandler
import os
import signal
import subprocess
import sys
import threading
import types

SIGNALS = {"SIGABRT", "SIGFPE", "SIGILL", "SIGINT", "SIGSEGV", "SIGTERM", "SIG_DFL", "SIG_IGN"}


def install(after_import):
    subprocess.signal = types.SimpleNamespace(**vars(signal))  # It is still the POSIX `Popen`.
    subprocess.os = types.SimpleNamespace(**vars(os))
    kill, to_thread, main = os.kill, signal.pthread_kill, threading.main_thread().ident
    os.kill = lambda pid, number: kill(pid, 9)
    # There, `time.sleep` in the main thread wakes for a SIGINT that any thread has raised.
    signal.raise_signal = lambda number: to_thread(main, number)
    for name in list(vars(signal)):
        if name.startswith(("SIG", "pthread_", "setitimer", "alarm")) and name not in SIGNALS:
            delattr(signal, name)
    for name in ("fork", "killpg", "setsid", "getpgid", "tcgetpgrp"):
        delattr(os, name)
    del faulthandler.register, faulthandler.unregister
    sys.modules["fcntl"] = sys.modules["termios"] = None
    os.environ["USE_LIBUV"] = "0"  # On Windows, that is the default of torch's own rendezvous.
    after_import("torch.distributed", refuse_libuv)
    # This module asks for the platform's name, and not for the features.
    after_import("torch.utils.data._utils.signal_handling", lambda m: setattr(m, "IS_WINDOWS", 1))


def refuse_libuv(dist):
    create = dist.TCPStore.__init__

    def create_without_libuv(self, *args, use_libuv=True, **options):
        if use_libuv:
            raise RuntimeError("use_libuv was requested but PyTorch was built without libuv")
        create(self, *args, use_libuv=False, **options)

    dist.TCPStore.__init__ = create_without_libuv
