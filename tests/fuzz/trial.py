"""Runs one input within a time limit, and makes one that fails as small as it can."""

import signal
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

from tests.fuzz import payloads, plans

TARGETS = {"plans": plans, "payloads": payloads}
"""Each has `seeds()`, `mutate(data, random)` and `run(data)`, which raises only for a fault of Tocsin's."""

CPU_SECONDS = 5
_SECONDS_TO_SHRINK = 10


class Hang(BaseException):
    """Not an Exception, so that nothing in Tocsin catches it."""


@dataclass
class Failure:
    place: str
    """The same for all inputs that meet one fault."""
    report: str


def attempt(target, data):
    """None if all is well. The limit is on CPU time, so a busy machine fails nothing."""
    previous = signal.signal(signal.SIGPROF, _give_up)
    try:
        try:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            target.run(data)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.signal(signal.SIGPROF, previous)
    except (Exception, Hang) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename.endswith(".py")]
        last = [f for f in frames if "site-packages" not in f.filename and "/lib/python" not in f.filename][-1]
        where = (
            data.partition(b"\n")[0].hex()[:16]
            if isinstance(error, Hang)
            else f"{Path(last.filename).stem}-{last.lineno}"
        )
        return Failure(f"{type(error).__name__}-{where}", "".join(traceback.format_exception(error, limit=-12)))
    return None


def shrunk(target, data, failure):
    """Drops ever smaller pieces, for as long as the input fails in the same place."""
    deadline, size = time.process_time() + _SECONDS_TO_SHRINK, len(data) // 2
    while size and time.process_time() < deadline:
        start = 0
        while start < len(data) and time.process_time() < deadline:
            shorter = data[:start] + data[start + size :]
            if (found := attempt(target, shorter)) and found.place == failure.place:
                data = shorter
            else:
                start += size
        size //= 2
    return data


def _give_up(*_):
    raise Hang(f"the input took over {CPU_SECONDS} s")
