"""This package encodes and reads the records of an app's own topics, whose Avro schemas are in `schemas/`.

Start with `messages.py`, which encodes what a commit writes. `listings.py`, `dead_letters.py`, `failures.py` and
`journal.py` read those records back.
"""
