"""This package implements GROUP BY.

With EVERY, it makes tumbling or hopping windows: start with `tumbling.py`. Over an index, it makes live groups: start
with `live_groups.py`. Both get their results from `totals.py`.
"""
