"""Which tests exist: marks give axes and rules, and expansion turns them into cases."""
