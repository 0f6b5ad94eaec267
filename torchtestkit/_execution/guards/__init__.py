"""Context managers around `setUp`, the body, `tearDown` and cleanups. What one raises fails it."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from ..._variants.case import Case
from .compiler import forget_compiled
from .health import check_devices
from .seed import seed_generators
from .state import restore_state
from .timeout import enforce_timeout

Guard = Callable[[Case], AbstractContextManager[None]]

# Outermost first. The health check can hang, so it is inside the timeout; and it asks the
# current device, so it is inside the guard that restores which one that is.
IN_PROCESS: tuple[Guard, ...] = (
    restore_state,
    forget_compiled,
    seed_generators,
    enforce_timeout,
    check_devices,
)

# A rank or an isolated process runs one test and ends, and its parent keeps the time.
IN_WORKER: tuple[Guard, ...] = (seed_generators, check_devices)
