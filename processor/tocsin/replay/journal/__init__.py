"""These replays follow an app's journal, to repeat what the app did.

Start with `partition.py`. `exact.py` and `app.py` repeat a whole run, and `guided.py` tries another plan on it.
"""
