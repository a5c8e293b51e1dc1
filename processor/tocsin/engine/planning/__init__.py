"""This package lays out a stage's operators as one pipeline, and runs parts of it. Start with `planner.py`."""
