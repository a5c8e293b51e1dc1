"""This package replays history in topics, on all cores.

Start with `history.py`, the parent's side. It starts `processes.py`, each of which runs a `replayer.py`.
"""
