"""Where a multi-process test runs.

    runner's process          fork server              ranks, new for each test
    supervisor, launcher ---- server ----- forks ----> worker
        '------------------- one channel each ----------'

The server must start without torch, so nothing is imported here.
"""
