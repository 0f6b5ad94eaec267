"""Names the folders of torch's code and of Python's, to tell their frames from the user's."""

from __future__ import annotations

import os

import torch

TORCH = os.path.dirname(torch.__file__) + os.sep
PYTHON = os.path.dirname(os.__file__) + os.sep
