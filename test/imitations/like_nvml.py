"""Makes counting GPUs start a thread, as a recent NVIDIA driver does.

`torch.cuda.device_count` calls `nvmlInit`: see `_raw_device_count_nvml` in `torch.cuda`.
The count stays 0, since no GPU could be used.
"""

import ctypes
import os

_started_in = set()


def install(after_import):
    after_import("torch", lambda torch: setattr(torch.cuda, "device_count", device_count))


def device_count():
    if os.getpid() not in _started_in:
        _started_in.add(os.getpid())
        libc, thread = ctypes.CDLL(None), ctypes.c_void_p()
        seconds = ctypes.c_void_p(10**6)
        assert libc.pthread_create(ctypes.byref(thread), None, libc.sleep, seconds) == 0
    return 0
