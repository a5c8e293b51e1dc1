"""The `tocsin` command line. It parses arguments, calls the packages below it, and prints what they return.

Start at `main.py`, which lists the commands. Each has a module in `commands/`, and `running.py` starts a worker.
"""
