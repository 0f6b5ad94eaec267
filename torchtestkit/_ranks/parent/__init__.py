"""The side of the fork that stays in the runner: it starts children, and watches them."""
