"""Changes a running app, whether the command line, the server or Python asks for it.

`rules.py` changes stored rules, `silences.py` changes silences, and `alerts.py` acknowledges and resolves alerts. Each
appends to a log in Kafka, which workers follow. `timelines.py` tells what became of an alert.
"""
