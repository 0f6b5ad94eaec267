"""Stands for `torch._inductor`, whose module `test_case` is built on the old helpers."""
