"""Takes a third off the start and the exit of each Python that the fast tier runs.

Importing torch makes many objects and no garbage, and the collector goes through them again
and again. The slow tier leaves Python as users have it.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)

del __file__  # The kit would take this module for the project's, and so fork no warm process.
