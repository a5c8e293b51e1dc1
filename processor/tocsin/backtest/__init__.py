"""This package replays history through plans, with no effect on the outside world, and reports on the results.

Start with `history.py`, the interface that `files.py` and `topics/` implement. `figures/`, `report/`, `explain/`,
`rule_tests.py` and `stored_rules.py` use it. `verify.py` checks an app against its own journal.
"""
