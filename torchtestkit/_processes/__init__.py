"""Starts, watches and ends the kit's own processes. Nothing here knows what a test is.

    warm process ---- forks ----> server ---- forks ----> ranks and isolated tests
    (installed libraries)         (one test file)         (one test)

The warm process and the server are both a `Starter`. Where a fork is unsafe, a starter runs the
same function in a fresh interpreter. The starter must then begin without torch, so nothing is
imported here.
"""
