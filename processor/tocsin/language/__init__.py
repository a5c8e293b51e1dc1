"""Text, to a syntax tree, to a checked and typed plan. No I/O."""
