"""A virtualenv for each Python peer, whose pins need not agree with Tocsin's."""

import sys
from pathlib import Path

from benchmarks.process import run_process

_ROOT = Path(__file__).parent.parent / ".cache" / "benchmarks"


def python_with(name: str, *requirements: str) -> Path:
    """The interpreter of a virtualenv that holds `requirements`, made on first use."""
    folder = _ROOT / name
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


def versions(python: str | Path, *packages: str) -> str:
    """Such as "quixstreams 3.28.1, confluent-kafka 2.12.2"."""
    script = "import sys, importlib.metadata as m; print(*(f'{p} {m.version(p)}' for p in sys.argv[1:]), sep=', ')"
    return run_process(python, "-c", script, *packages).stdout.strip()
