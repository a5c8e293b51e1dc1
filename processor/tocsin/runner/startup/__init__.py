"""Sets up a worker, and starts it again when it has to. Start with `supervisor.py`, and then `set_up.py`."""
