"""This package writes and reads the state topic, which is the changelog of each partition's state.

`state.py` fits values into messages, and `restore.py` reads a partition back for its new owner. Commands use
`checkpoints.py` and `position.py`, which read only as much as tells where an app stands.
"""
