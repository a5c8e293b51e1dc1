"""This package has a task's state: its keys, the state columns that operators declare, and their saved form.

- In memory: start with `table.py` and its base in `slots.py`. `columns.py` and `typed_columns.py` have the kinds of
  state column, and `key_index.py`, `layout.py` and `logs.py` the kernels beneath them. A key's *record* here is its row
  of words.
- Saving: `checkpoints.py` writes the changed keys as `blocks.py` describes, in the topic's records (`records.py`).
- Restoring: `loading.py` reads those back, and `version1.py` the older format.
- Keys that leave: `lifetimes.py` and `removal.py` forget them, and `rescaling.py` moves them to other partitions.
"""
