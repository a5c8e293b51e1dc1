"""This package has lookup tables, and the LOOKUP operator that reads them.

Start with `lookup_table.py`. `history.py` and `views.py` let a backlog see a table as it was at the time.
"""
