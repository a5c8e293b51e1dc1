"""This package writes dumps, and keeps them in a folder or an object store.

Start with `container.py` for the format, and `store.py` for the interface of a store.
"""
