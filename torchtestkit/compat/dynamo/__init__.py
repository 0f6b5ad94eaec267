"""Stands for `torch._dynamo`, whose module `test_case` is built on the old helpers."""
