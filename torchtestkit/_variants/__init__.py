"""Decides which tests exist: marks give axes and rules, and expansion turns those into cases."""

# Importing torch may install the simulator, which must find no module of this package half done.
import torch  # noqa: F401
