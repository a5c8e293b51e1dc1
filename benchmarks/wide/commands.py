"""Runs Tocsin's commands one after another in one process, since starting one for each would take most of the time."""

import os
import sys
import time
import traceback
from collections.abc import Mapping
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from multiprocessing import active_children, get_context
from pathlib import Path
from typing import NamedTuple

from benchmarks.model import RunError


class Outcome(NamedTuple):
    seconds: float
    cpu_seconds: float
    stderr: str


class Commands:
    """A command that fails or takes too long costs only its process, and the next command gets a new one."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._pool: ProcessPoolExecutor | None = None

    def run(self, folder: Path, settings: Mapping[str, str], *arguments: object) -> Outcome:
        if self._pool is None:
            self._pool = ProcessPoolExecutor(1, get_context("spawn"))
        try:
            running = self._pool.submit(_run, folder, dict(settings), list(map(str, arguments)))
            code, *times = running.result(self._timeout)
        except (TimeoutError, BrokenExecutor) as error:
            self.close()
            late = isinstance(error, TimeoutError)
            raise RunError(f"took over {self._timeout:g} s" if late else "crashed") from None
        stderr = (folder / "stderr").read_text(errors="replace")
        if code:
            raise RunError("\n".join([f"exited with {code}:", *stderr.splitlines()[-8:]]))
        return Outcome(*times, stderr)

    def close(self) -> None:
        if self._pool is not None:
            for process in active_children():
                process.kill()
            self._pool.shutdown()
            self._pool = None


def _run(folder: Path, settings: dict[str, str], arguments: list[str]) -> tuple[object, float, float]:
    from tocsin.cli.main import main

    os.chdir(folder)
    for name in [name for name in os.environ if name.startswith("TOCSIN_")]:
        del os.environ[name]
    os.environ.update(settings)
    for name, stream in (("stdout", sys.stdout), ("stderr", sys.stderr)):
        with (folder / name).open("wb") as file:
            os.dup2(file.fileno(), stream.fileno())
    sys.argv, code = ["tocsin", *arguments], 0
    began, cpu = time.perf_counter(), time.process_time()
    try:
        main()
    except SystemExit as end:
        code = end.code
    except Exception:
        traceback.print_exc()
        code = 1
    sys.stdout.flush()
    sys.stderr.flush()
    return code, time.perf_counter() - began, time.process_time() - cpu
