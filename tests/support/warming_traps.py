"""A plugin for workers under test. A warming waits at the point that the file `warming-trap` names, until that goes."""

import os
import time
from pathlib import Path

from tocsin.kafka.logs.rules import RuleLog
from tocsin.replay.backfill import Backfill
from tocsin.runner.backfill.attempt import Attempt


def trapped(point, real):
    def method(*arguments):
        trap = Path("warming-trap")
        while trap.exists() and trap.read_text() == point:
            Path(f"warming-trapped-{os.getpid()}").touch()
            time.sleep(0.05)
        return real(*arguments)

    return method


def take_effect(log, engine, origin, *rest, real=RuleLog.take_effect):
    is_a_graft = log.changes[engine.epochs.get(origin, 0)].kind == "warmed"
    return (trapped("grafting", real) if is_a_graft else real)(log, engine, origin, *rest)


Attempt._join = trapped("caught-up", Attempt._join)
Backfill.grafts = trapped("halted", Backfill.grafts)
RuleLog.take_effect = take_effect
