"""This package holds all that Tocsin knows about Kafka. It has no loop of its own: workers and commands call it.

- `client/` wraps confluent-kafka. Start with `client/cluster.py`, which nearly everything else takes as an argument.
- `topics/` names, creates and checks an app's own topics.
- `inputs/` decodes the messages of input topics, and feeds them to an engine.
- `changelog/` writes state to the state topic, and restores it.
- `logs/` follows the topics of one partition: plans, stored rules, silences and grafts.
- `records/` encodes and reads firings, dead letters, failures and the journal.
"""
