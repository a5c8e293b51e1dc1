"""This package turns checked expressions into steps. Start with `planner.py`.

Kernels compute with numbers and times (`arithmetic.py`), and Python with the rest (`objects.py`).
"""
