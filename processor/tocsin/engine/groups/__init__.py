"""This package implements GROUP BY.

With EVERY, it makes tumbling or hopping windows: start with `tumbling.py`. With SESSION, start with `sessions.py`.
Both keep their totals as `partials.py` lays them out. Over an index, it makes live groups: start with `live_groups.py`.
All get their results from `totals.py`.
"""
