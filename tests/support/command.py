"""Runs `tocsin` as a user would, in a folder of the test's."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def clean_environment(**extra):
    return {name: value for name, value in os.environ.items() if not name.startswith("TOCSIN_")} | extra


def tocsin(folder, *arguments, stdin=None, code=0, **variables):
    done = subprocess.run(
        [sys.executable, "-m", "tocsin", *map(str, arguments)],
        cwd=folder,
        env=clean_environment(**variables),
        input=stdin or "",
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done


def objects(text):
    return [json.loads(line) for line in text.splitlines()]


def write(folder, **files):
    """`plan_rql="..."` writes plan.rql."""
    for name, text in files.items():
        (folder / ".".join(name.rsplit("_", 1))).write_text(text)
