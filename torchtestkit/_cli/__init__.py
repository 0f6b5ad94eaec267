"""The subcommands. Each has a docstring for its help, `add_arguments` and `main`."""
