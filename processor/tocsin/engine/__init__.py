"""The engine runs a plan on one partition's input. It does no I/O, reads no wall clock and starts no thread.

Start with `engine.py`, which explains the time model, and go on to `task.py`.
"""
