"""Does the work of the commands with which an operator feeds, inspects, checks and mends an app from outside.

Most modules serve one command. Start with `status.py`. `cli/commands/` parses the options and prints
the results. `dry_run.py` serves `doctor`, and `sole_owner.py` and `resolve_alerts.py` serve `reset`.
"""
