"""This package reads an input that has many parts: a folder, a glob, several paths, or objects in a store.

Start with `file_set.py`, which finds the parts. `reading.py` reads them one after another.
"""
