"""An environment for each peer, whose pins need not agree with Tocsin's."""

import os
import shutil
import sys
from functools import cache
from pathlib import Path

from benchmarks.process import PROGRAMS, run_process
from tests.support.kafka_jars import KAFKA_VERSION

CACHE = Path(__file__).parent.parent / ".cache" / "benchmarks"


def python_with(name: str, *requirements: str) -> Path:
    """The interpreter of a virtualenv that holds `requirements`, made on first use."""
    folder = CACHE / name
    python = folder / "bin" / "python"
    # Written last, so an interrupted install is done again.
    stamp = folder / "installed.txt"
    wanted = "\n".join([sys.version, *requirements])
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"installing {' '.join(requirements)} in {folder}", file=sys.stderr)
        run_process(sys.executable, "-m", "venv", "--clear", folder)
        run_process(python, "-m", "pip", "install", "--quiet", *requirements)
        stamp.write_text(wanted)
    return python


@cache
def maven_classpath(name: str) -> str:
    """Builds the project `programs/<name>` in the cache, if it has changed."""
    source, folder = PROGRAMS / name, CACHE / name
    stamp = folder / "built.txt"
    wanted = "\n".join([KAFKA_VERSION, *(path.read_text() for path in sorted(source.rglob("*.*")))])
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"building {name} in {folder}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(source, folder)
        options = ["--batch-mode", "--quiet", "--file", folder / "pom.xml", f"-Dkafka.version={KAFKA_VERSION}"]
        run_process("mvn", *options, "compile", "dependency:copy-dependencies")
        stamp.write_text(wanted)
    return os.pathsep.join(str(folder / "target" / part) for part in ("classes", "dependency/*"))


@cache
def versions(python: str | Path, *packages: str) -> str:
    """Such as "quixstreams 3.28.1, confluent-kafka 2.12.2"."""
    script = "import sys, importlib.metadata as m; print(*(f'{p} {m.version(p)}' for p in sys.argv[1:]), sep=', ')"
    return run_process(python, "-c", script, *packages).stdout.strip()
