"""Holds what stays in the runner's process: the code that starts children and watches them."""
