"""This package holds an app's committed state in memory, and answers queries on it.

`follower.py` reads the state topic, `commits.py` and `relations.py` make rows of it, `views.py` keeps one query's
answer, and `hub.py` serves the listeners. Start with `hub.py`.
`handling.py` adds to the rows of `alerts` who or what is dealing with each.
"""
