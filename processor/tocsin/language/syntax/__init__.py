"""The grammar, and the parser that turns a plan's text into a syntax tree."""
