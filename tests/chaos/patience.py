"""A round keeps a small machine busy, so it waits longer than other tests, and looks less often."""

import time


def wait_for(condition, what, patience=240):
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {patience} s for {what}"
        time.sleep(0.25)
    return value
