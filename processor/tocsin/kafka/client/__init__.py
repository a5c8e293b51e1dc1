"""This package wraps confluent-kafka's clients, and holds the workarounds for their faults.

Start with `clients.py`, which creates every client, and `cluster.py`, which makes the admin requests. A worker reads
through `stalls.Reader`, commits through `transactions.py`, and gets its partitions from `membership.py`.
"""
