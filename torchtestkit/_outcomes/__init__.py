"""What happened in a test, and how a runner is told. Nothing here imports torch."""
