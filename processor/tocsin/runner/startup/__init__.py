"""Sets up a worker, and starts it again when it has to."""
