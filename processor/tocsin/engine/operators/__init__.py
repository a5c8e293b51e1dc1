"""An operator is the part of a stage's pipeline that computes one kind of stream, such as a UNION or an INDEX.

Each is a function `add_x(stream, pipeline)`. It runs once, when the stage is planned, and adds the steps that will run
for each record (see `program/program.py`). Larger operators have packages of their own: `groups`, `joins`, `windows`,
`signals`, `tables`, `rules` and `shuffle`. Here, `reader.py` starts every pipeline, and `storing.py` has steps that all
share.

To add one, see `pairs.py` for how to keep state, and `unions.py` for how to set the flag of a stream that drops or adds
records. The places to touch are:

1. `language/syntax/grammar.lark` for its grammar, `language/model/relations.py` for its `Stream` class, and
   `language/check/` to make that from the syntax. A new clause of SELECT needs no code in the parser: `check/select.py`
   finds it in `clauses`, under its keyword. `filtered` in `check/keys.py` shows how to make a stream that drops
   records. Such a stream needs `records` of its own, or its flag is ignored.
2. The new module. Within `pipeline.operator(...)`, it declares its state columns with `pipeline.state.add`, and adds
   its steps. Checkpoints, restores, rescaling and FORGET AFTER then need no further code. The docstring of `Pipeline`
   lists what it must leave for the operators that follow. If `TaskState` has to know a column's class, put the class in
   a module that doesn't import `Pipeline`, such as `entries.py`. A first version needs no kernel, since `Program.call`
   adds a step that calls Python.
3. `_OPERATORS` in `planning/planner.py`.
4. If it has state: `Stage._remembers`, and `language/analysis/`, which decides what a plan edit or a warm-up does with
   that state. Search for `Paired`, and for `"partner"`, the kind of its state. A backfill finds the state column by the
   name `kind:name`, so that must match the `Part` in `state_parts.py`.
5. If a rule on a quiet key should compute it again: both modules called `recomputing.py`. Otherwise the rule keeps the
   stream's newest record.
6. A test in `tests/engine/operators/`, where `Driver.restart` tries a checkpoint and a restore. Its meaning goes in the
   interpreters of `tests/reference/`, and in `docs/reference/`.

`tocsin check --explain` then shows the operator with its state columns.
"""
