"""This package draws a backtest or a dump as one HTML page.

Start with `of_backtest.py` or `of_dump.py`, which make the page's JSON. `page.py` wraps it with the scripts.
"""
