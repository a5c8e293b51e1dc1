"""An operator is the part of a stage's pipeline that computes one kind of stream, such as a UNION or an INDEX.

Each is a function `add_x(stream, pipeline)`. It runs once, when the stage is planned, and adds the steps that will run
for each record (see `program/program.py`). Larger operators have packages of their own: `groups`, `windows`, `signals`,
`tables`, `rules` and `shuffle`. Here, `reader.py` starts every pipeline, and `storing.py` has steps that all share.

To add one, copy `pairs.py`, the smallest with state, or `unions.py` if it has none. The places to touch are:

1. `language/syntax/` for its grammar, `language/model/relations.py` for its `Stream` class, and `language/check/` to
   make that from the syntax.
2. The new module. Within `pipeline.operator(...)`, it declares its state columns with `pipeline.state.add`, and adds
   its steps. Checkpoints, restores, rescaling and FORGET AFTER then need no further code. The docstring of `Pipeline`
   lists what it must leave for the operators that follow. If `TaskState` has to know a column's class, put the class in
   a module that doesn't import `Pipeline`, such as `entries.py`.
3. `_OPERATORS` in `planning/planner.py`.
4. If it has state: `Stage.only_passes_on`, and `language/analysis/`, which decides what a plan edit or a warm-up does
   with that state. A search for `Paired` finds every such place.
5. A test in `tests/engine/operators/`, and its meaning in the interpreters of `tests/reference/`.

`tocsin check --explain` then shows the operator with its state columns.
"""
