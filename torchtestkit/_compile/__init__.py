"""Runs a test's own Python as it is written, and compiles the computations that it calls.

`session.opened` is the way in. It gives the test a `rewrite` of its code, in which every call and
operator first asks `dispatch` what to do. `callees` says whether a call is a computation, and
`compiler` runs one under dynamo. Dynamo is imported when the first compiled variant runs.
"""
