"""This package turns a plan's text into a checked and typed `Plan`.

Start at `check/plan.py`. `syntax` parses the text, `check` resolves its names and types, `model` holds the result, and
`analysis` answers questions about that.
"""
