"""This package reads records from input files.

Start with `opening.py`, which picks the reader for a file's kind. Every reader returns the `Rows` of `rows.py`.
For data that is in memory, start with `given.py`.
"""
