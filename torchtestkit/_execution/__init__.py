"""What surrounds a test: the gate before it, guards around it, and the verdict after it."""
