"""Holds the subcommands. Each module has `add_arguments`, `main`, and a docstring for its help."""
