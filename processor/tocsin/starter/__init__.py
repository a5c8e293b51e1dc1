"""Guesses a first plan from a sample of the data, for `tocsin init`.

`samples.py` reads the sample, `guesses.py` finds its fields and their types, and `texts.py` writes the plan.
"""
