"""Runs a test in child processes: as several ranks, or as one isolated process.

- `parent/` runs in the runner. It has the executors, and the supervisor that keeps every deadline.
- `child/` runs beyond the fork. `server.py` forks the ranks, and each rank starts in `main.py`.
- `protocol/` runs on both sides. It has the job, and the events and records that come back.
- `diagnosis/` runs in the runner. Its pure functions turn logs and records into the test's events.

The server may have to start without torch, so nothing is imported here.
"""
