"""Each command, or group of commands, has a module here, and a line in `cli/main.py`.

A command's docstring is its --help text. What is slow to load is imported inside the function, so that `check` and
--help start quickly.
"""
