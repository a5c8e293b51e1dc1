"""This package runs `a [LEFT] JOIN b ON ... WITHIN`.

Start with `operator.py`, which plans it. `matching.py` has the kernels that find a record's partners, `waiting.py` the
state and its timers, and `sender.py` hands the pairs to the stage that has the rest of the SELECT.
"""
