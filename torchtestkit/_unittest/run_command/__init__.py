"""`python -m torchtestkit run`: unittest in a child process, which is replaced when it is lost.

The child appends what happens to a file, which outlives it. The supervisor imports no torch.
"""
