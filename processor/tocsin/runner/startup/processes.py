"""Runs --workers N: a process for each worker, under one that speaks for them all."""

import logging
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import get_context
from multiprocessing.connection import Connection, wait
from threading import Lock, Thread
from typing import Any

from tocsin.common.errors import RunError, UsageError
from tocsin.diagnostics.summary import Summary
from tocsin.runner.monitoring.vitals import Phase, Report, Vitals

log = logging.getLogger(__name__)

Work = Callable[[int, Vitals], None]
"""Runs the worker of that number until SIGTERM."""

_SECONDS_TO_ANSWER = 8.0


class _Child:
    """Is the parent's handle on one worker's process."""

    def __init__(self, number: int, work: Work, earlier: list["_Child"]) -> None:
        context = get_context("fork")
        self.number = number
        # Health has a line of its own, since metrics may wait for Kafka.
        self._lines, far_ends = zip(*(context.Pipe() for _ in range(2)), strict=True)
        self._locks = Lock(), Lock()
        self.outcome, result = context.Pipe(duplex=False)
        ours = [line for child in (*earlier, self) for line in child._lines]
        self.process = context.Process(target=_work, args=(number, work, far_ends, result, ours))
        self.process.start()
        for end in (*far_ends, result):
            end.close()

    def report(self, with_samples: bool) -> Report:
        """Asks the worker for its report. One that doesn't answer in time counts as stuck."""
        line, question = self._lines[with_samples], os.urandom(8)
        with self._locks[with_samples]:
            try:
                line.send(question)
                while line.poll(_SECONDS_TO_ANSWER):
                    answered, report = line.recv()
                    if answered == question and isinstance(report, Report):
                        return report
            except (EOFError, OSError):
                return Report(Phase.STOPPING, False, [])
        return Report(Phase.RUNNING, True, [])


class WorkerProcesses:
    """Runs the workers. If one fails, all stop: whatever restarts a lone worker then restarts them all."""

    def __init__(self, size: int, work: Work) -> None:
        """Forks the workers, so it must come before any thread or Kafka client."""
        self._children: list[_Child] = []
        for number in range(size):
            self._children.append(_Child(number, work, self._children))

    def reports(self, with_samples: bool) -> dict[int, Report]:
        return {child.number: child.report(with_samples) for child in self._children}

    def stop(self) -> None:
        for child in self._children:
            child.process.terminate()

    def close(self) -> None:
        self.stop()
        for child in self._children:
            child.process.join()

    def wait(self, summary: Summary) -> None:
        """Blocks until all have ended, adds up their summaries, and raises the first failure."""
        failures: list[Exception] = []
        working: dict[Any, _Child] = {child.outcome: child for child in self._children}
        while working:
            child = working.pop(wait(list(working))[0])
            try:
                theirs, failure = child.outcome.recv()
                summary.absorb(theirs)
            except EOFError:
                child.process.join()
                code = child.process.exitcode or 0
                cause = f"by {signal.Signals(-code).name}" if code < 0 else f"with exit code {code}"
                failure = RunError(f"worker {child.number} was ended {cause}")
            if failure:
                failures.append(failure)
                self.stop()
        if failures:
            raise failures[0]


def _work(number: int, work: Work, lines: list[Connection], result: Connection, parents: list[Connection]) -> None:
    for line in parents:
        line.close()
    vitals, failure = Vitals(Summary()), None
    for with_samples, line in enumerate(lines):
        Thread(target=_answer, args=(line, vitals, bool(with_samples)), daemon=True).start()
    try:
        work(number, vitals)
    except (UsageError, RunError, OSError) as error:
        failure = error
    except KeyboardInterrupt:
        failure = RunError("stopped while starting")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(OSError):
        result.send((vitals.summary, failure))


def _answer(line: Connection, vitals: Vitals, with_samples: bool) -> None:
    with suppress(EOFError, OSError):
        while True:
            line.send((line.recv(), vitals.report(with_samples)))
    if not with_samples:
        log.warning("the process that started this worker has gone, so it stops too")
        os.kill(os.getpid(), signal.SIGTERM)
