"""Changes a running app, whether the command line, the server or Python asks for it.

`rules.py` changes stored rules, and `silences.py` changes silences. Each appends to a log in Kafka, which workers
follow.
"""
