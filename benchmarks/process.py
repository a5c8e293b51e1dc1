"""Runs a contender's process and watches it from outside."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.model import RunError

PROGRAMS = Path(__file__).parent / "programs"

_TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class Finished:
    stdout: str
    stderr: str
    wall_seconds: float


class Running:
    def __init__(self, name: str, process: subprocess.Popen[bytes], folder: Path) -> None:
        self._name, self._process, self._folder = name, process, folder
        self._start = time.perf_counter()

    def finish(self) -> Finished:
        """Wait for its end, and raise `RunError` unless that is a good one."""
        try:
            code = self._process.wait(_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise self._error(f"was still running after {_TIMEOUT_SECONDS} s") from None
        wall_seconds = time.perf_counter() - self._start
        if code:
            raise self._error(f"exited with {code}")
        return Finished(self._text("stdout"), self._text("stderr"), wall_seconds)

    def stop(self) -> Finished:
        self._process.terminate()
        return self.finish()

    def wait_until(self, done: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not done():
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise self._error(f"never got to {what}")
            time.sleep(0.25)

    def await_log(self, pattern: str) -> re.Match[str]:
        self.wait_until(lambda: re.search(pattern, self._text("stderr")), f"log {pattern!r}")
        return next(re.finditer(pattern, self._text("stderr")))

    @property
    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self._process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    @property
    def peak_bytes(self) -> int:
        return 1024 * int(Path(f"/proc/{self._process.pid}/status").read_text().partition("VmHWM:")[2].split()[0])

    @property
    def cpu_seconds(self) -> float:
        """Of all its threads, in user and kernel mode."""
        fields = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def _text(self, name: str) -> str:
        return (self._folder / name).read_text(errors="replace")

    def _error(self, what: str) -> RunError:
        last_words = (self._text("stderr").strip() or self._text("stdout")).splitlines()[-15:]
        return RunError("\n".join([f"{self._name} {what}:", *last_words]))


@contextmanager
def started(
    *command: str | Path, settings: Mapping[str, str] | None = None, one_core: bool = False
) -> Iterator[Running]:
    """It is killed on leaving.

    An empty folder and no TOCSIN_* variables but `settings` mean defaults, and no state from an earlier run.
    """
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TOCSIN_")}
    environment |= settings or {}
    # Files, not pipes: nothing of ours should wake up while it runs.
    with (
        tempfile.TemporaryDirectory(prefix="tocsin-bench-") as folder,
        Path(folder, "stdout").open("wb") as stdout,
        Path(folder, "stderr").open("wb") as stderr,
    ):
        try:
            process = subprocess.Popen(
                command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
            )
        except OSError as error:
            raise RunError(str(error)) from error
        try:
            if one_core and hasattr(os, "sched_setaffinity"):  # Only Linux has it.
                os.sched_setaffinity(process.pid, {max(os.sched_getaffinity(0))})
            yield Running(Path(command[0]).name, process, Path(folder))
        finally:
            process.kill()
            process.wait()


def run_process(*command: str | Path, settings: Mapping[str, str] | None = None, one_core: bool = False) -> Finished:
    """Run to the end, or raise `RunError`."""
    with started(*command, settings=settings, one_core=one_core) as process:
        return process.finish()
