"""Inhibits and groups alerts, which takes a view of all partitions. Start at `correlator.py`.

An alert with GROUP BY or UNLESS is not sent from its own partition. The *correlator* takes it as a *member*, and hands
out what is to be sent: the alert itself once nothing holds it, or the start, the updates and the end of its *group*.
From there on those are ordinary effects.

| module | job |
| --- | --- |
| `effects.py` | Tells which effects are the correlator's, and what they ask of it. |
| `records.py` | The members, groups and inhibitors' episodes, and their state records. |
| `inhibition.py` | Knows the episodes of the rules that UNLESS names, and what they hold back. |
| `grouping.py` | Decides when a group starts, is updated and ends. |
| `notices.py` | Words a group's notices. |
| `timers.py` | A queue of deadlines. |
| `embedded.py` | Hosts the correlator in an embedded run, with a clock and a thread. |
| `status.py` | Reads from the state records why an alert is held, and which group it is in. |
"""
