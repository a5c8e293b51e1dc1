"""This package serves Riemann's TCP protocol. Only `options.py` may be imported without the extra `riemann`.

`hosting.py` accepts clients, and `connection.py` answers one client's frames in order: start there.
Events go through `events.py`, which gives them their form in the topic, to `publisher.py`.
A query goes to `search.py`. It is parsed by `riemann_queries.py` or `mirabelle_queries.py`, which build a checked
condition with `conditions.py`, over the fields that `fields.py` finds in the index.
"""
