"""This package has the built-in aggregates of windows and groups. Start with `basic.py`.

To add an aggregate:

1. Write its bind function in `basic.py`. That takes the `Operands` of a call, raises TypeError to refuse them, and
   returns how to compute the result. Copy `_extreme` (MIN and MAX) if a partial result is one of the values, and
   `_stddev` if it is a tuple. For two columns copy `extremes.py`, and for a constant or a half-life `trends.py`.
2. Add an `Aggregate` with its name to `register_aggregates`, at the end of that file. Tocsin won't start if another
   installed plugin has the same name, as `examples/plugin` has SPREAD.
3. Test it in `tests/engine/windows/test_windows.py`, whose `window` runs an expression over a few records.
4. Add it to the table of aggregates in `docs/reference/language.md`. `tests/manual` fails until you do.

A bind function returns one of three things, whose contracts are in `tocsin/plugin/_compute.py`:

- A `Fold` merges partial results, and works everywhere. Choose it if you can. With `compiled=True` its functions become
  kernels, so they may then use only numbers and flat tuples of numbers. In a kernel, whole numbers wrap around at 64
  bits with no error. So compile the fold only for floats, or check as `_whole_sums.total` does: if `finish` raises, the
  result is NULL. A `finish` that is not compiled must not raise, and returns NaN for a NULL that is counted.
- A `Tally` sees each value enter and leave a window, as `_Distinct` does.
- A `Sketch` sees values only enter, and is for the tumbling windows of GROUP BY ... EVERY (`Over.PERIOD`).

Arithmetic of more than a few lines gets a private module, such as `_float_sums.py`.
"""
