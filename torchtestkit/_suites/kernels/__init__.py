"""The checks that `KernelTestCase` adds to an operator's suite."""
