"""Answers questions about a checked plan, such as how far back it looks or which of its state is cold."""
