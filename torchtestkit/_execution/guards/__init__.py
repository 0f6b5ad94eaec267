"""Registers the kit's own guards: context managers that surround a test and its fixtures.

To add a guard, give it a file here and a line below. Other packages call `register_guard` too.
"""

from ..plugins import register_guard
from . import compiler, health, leak, seed, state, timeout

# The first guard is outermost. The health check can hang, so it is inside the timeout. The check
# also queries the current device, so it is inside the guard that restores the current device.
register_guard(leak.check_leaks)
register_guard(state.restore_state)
register_guard(compiler.forget_compiled)
register_guard(seed.seed_generators)
register_guard(timeout.enforce_timeout)
register_guard(health.check_devices)
