"""Waits for conditions, so that no test depends on how fast the machine is."""

import time

PATIENCE = 90


def wait_for(condition, what, patience=PATIENCE):
    """Gives the condition's first true value."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {patience} s for {what}"
        time.sleep(0.05)
    return value
