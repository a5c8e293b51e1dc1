"""This package has a task's timers, and the ticks by which a worker tells the engine of idle time.

Start with `timers.py`, a heap of deadlines. `deadlines.py` and `agenda.py` are a faster way for those that nearly every
key has.
"""
