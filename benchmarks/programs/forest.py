"""A plugin that scores with a saved forest. As a script, it prints the seconds that the forest takes for saved rows."""

import os
import sys
import time

import joblib
import numpy as np

from tocsin.plugin import batch

forest = joblib.load(os.environ["FOREST"])


@batch
def risk(smooth, temp, pressure, rpm):
    return forest.predict_proba(np.column_stack([smooth, temp, pressure, rpm]))[:, 1]


if __name__ == "__main__":
    rows, times = np.load(sys.argv[1]), []
    for size in (len(rows), 2**15):  # Pieces fit the processor's cache, and so may be faster.
        began = time.perf_counter()
        for start in range(0, len(rows), size):
            forest.predict_proba(rows[start : start + size])
        times.append(time.perf_counter() - began)
    print(min(times))
