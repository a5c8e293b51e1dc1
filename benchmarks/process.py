"""Runs a contender's process and times it from outside."""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.model import RunError

PROGRAMS = Path(__file__).parent / "programs"

_TIMEOUT_SECONDS = 1800


@dataclass(frozen=True)
class Finished:
    stdout: str
    stderr: str
    wall_seconds: float


def run_process(*command: str | Path) -> Finished:
    """Run to the end, or raise `RunError`.

    An empty folder and no TOCSIN_* variables mean default settings and no state from an earlier run.
    """
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TOCSIN_")}
    # Files, not pipes: nothing of ours should wake up while it runs.
    with (
        tempfile.TemporaryDirectory(prefix="tocsin-bench-") as folder,
        tempfile.TemporaryFile("w+", errors="replace") as stdout,
        tempfile.TemporaryFile("w+", errors="replace") as stderr,
    ):
        start = time.perf_counter()
        try:
            process = subprocess.run(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                timeout=_TIMEOUT_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise RunError(str(error)) from error
        wall_seconds = time.perf_counter() - start
        stdout.seek(0)
        stderr.seek(0)
        finished = Finished(stdout.read(), stderr.read(), wall_seconds)
    if process.returncode:
        headline = f"{Path(command[0]).name} exited with {process.returncode}:"
        raise RunError("\n".join([headline, *finished.stderr.splitlines()[-15:]]))
    return finished
