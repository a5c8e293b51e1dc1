"""Replayers run side by side here, each in a process of its own."""

import gc
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing import get_context
from multiprocessing.connection import Connection

from tocsin.backtest.topics.replayer import Answer, Job, Replayer
from tocsin.common.errors import RunError, UsageError
from tocsin.replay.coordinator import TurnRequest


@contextmanager
def start_processes(job: Job, size: int) -> Iterator[list["_Forked | _Unforked"]]:
    """Starts the processes, and ends them afterwards. Partition n goes to process n % size. Size 1 forks nothing."""
    processes: list[_Forked | _Unforked] = []
    pipes: list[Connection] = []
    with ExitStack() as stack:
        gc.collect()  # Ends the threads of Kafka clients that are done with, before any fork.
        for first in range(size):
            numbers = range(first, job.partitions, size)
            processes.append(_Forked(job, numbers, pipes) if size > 1 else _Unforked(job, numbers))
            stack.callback(processes[-1].close)
        yield processes


class _Unforked:
    """This runs a replayer in the parent, behind the same methods as `_Forked`."""

    def __init__(self, job: Job, numbers: Sequence[int]) -> None:
        self._replayer = Replayer(job, numbers)

    def begin(self, request: TurnRequest) -> None:
        self._request = request

    def answer(self) -> Answer:
        return self._replayer.turn(self._request)

    def close(self) -> None:
        self._replayer.close()


class _Forked:
    """This runs a replayer in a forked process, since a plan holds plugins' code, which can't be pickled."""

    def __init__(self, job: Job, numbers: Sequence[int], pipes: list[Connection]) -> None:
        context = get_context("fork")
        self._pipe, far_end = context.Pipe()
        pipes.append(self._pipe)
        self._process = context.Process(target=_serve, args=(job, numbers, far_end, pipes), daemon=True)
        self._process.start()
        far_end.close()

    def begin(self, request: TurnRequest) -> None:
        """Starts a turn, and doesn't wait for it."""
        with suppress(OSError):  # The answer will say why.
            self._pipe.send(request)

    def answer(self) -> Answer:
        """Waits for the turn to end. Raises the child's error, or RunError if the child has died."""
        try:
            answer: Answer | Exception = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            raise RunError(f"a process of the backtest ended with exit code {self._process.exitcode}") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        self._pipe.close()
        self._process.kill()
        self._process.join()


def _serve(job: Job, numbers: Sequence[int], pipe: Connection, parents: list[Connection]) -> None:
    gc.freeze()  # To free an inherited Kafka client would wait for threads that this process doesn't have.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for other in parents:
        other.close()
    with suppress(EOFError, ConnectionError):
        request = pipe.recv()
        try:
            with closing(Replayer(job, numbers)) as replayer:
                while True:
                    pipe.send(replayer.turn(request))
                    request = pipe.recv()
        except (UsageError, RunError) as error:
            pipe.send(error)
