"""Decides what one destination is sent next, and remembers its open alerts.

Start with `jobs.py`, which has the contract of a job, and then read `scheduler.py`. `effects.py` has the jobs that come
from the outbox, and `follow_ups.py` those that come from the saved alerts of `state.py`.
"""
