"""Reads committed effects from the outbox, and tracks how far each destination has come.

The outbox is the topic `<app>.firings`, and for files `<app>.dumps`. One destination's effects in one partition are a
*delivery queue* (`queues.py`). A queue has a *band* for each priority, and each band has a cursor (`cursor.py`).

Start with `cursors.py`, which is the side that a commit sees. `dispatcher.py` starts a thread for each destination, and
`reader.py` is that thread's loop. `saved_alerts.py` and `removed_sinks.py` read delivery's state from outside a worker.
"""
