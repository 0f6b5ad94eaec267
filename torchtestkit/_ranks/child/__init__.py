"""Holds what runs beyond the fork: the server, and the ranks and isolated tests that it starts."""
