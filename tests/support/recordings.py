"""Finds the public recordings that a few tests and one benchmark read. They are not in the repository.

TOCSIN_TEST_DATA names a folder that has `nab/`, `nab-incidents.csv` and `ecg/`.
"""

import os
from pathlib import Path

MISSING = "TOCSIN_TEST_DATA names no folder that has the recording"


def recording(name: str) -> Path | None:
    """Returns the path of a recording, or None if it isn't there."""
    folder = os.environ.get("TOCSIN_TEST_DATA")
    return Path(folder, name).absolute() if folder and Path(folder, name).exists() else None
