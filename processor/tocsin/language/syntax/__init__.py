"""This package parses the text of a plan or a query. Start at `grammar.lark`; `parser.py` builds the `tree`."""
