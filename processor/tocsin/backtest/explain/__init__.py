"""This package explains why a rule fired for a key at a time, or why not.

Start with `explanation.py`. `trace.py` collects the evidence during a replay, and `verdicts.py` puts it into words.
"""
