"""Decides which tests exist: marks give axes and rules, and expansion turns those into cases."""
