"""Does the work of the commands with which an operator feeds, inspects, checks and mends an app from outside.

There is one module for each command, and `status.py` is the shortest. `cli/commands/` parses the options and prints
the results. `dry_run.py` serves `doctor`, and `sole_owner.py` and `resolving.py` serve `reset`.
"""
