"""This package has the sliding windows, such as `AVG(x : 5m)`.

Start with `sliding.py`, their base class. A short window of floats is a ring (`rings.py`). Any other keeps a log
(`logged.py`), under a fold (`fold_windows.py`) or a tally (`tally_windows.py`). One whose width is a half-life keeps
no values (`fading.py`). `folds.py` runs a `Fold` in kernels, for tumbling windows too. `offsets.py` adds OFFSET and
FULL to any window.
"""
