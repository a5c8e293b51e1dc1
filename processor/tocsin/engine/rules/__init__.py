"""This package decides when rules fire and resolve, and what their actions get.

Start with `operator.py`, which adds a rule's steps to the pipeline. `judging.py` decides, `firing.py` carries the
decision out, and `quiet.py` finds the moments at which to judge a key that has no record.
"""
