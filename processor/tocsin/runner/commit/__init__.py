"""Commits what a worker has done in one transaction. `commits.py` has the steps, and `policy.py` says when."""
