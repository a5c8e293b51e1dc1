"""Lays out a stage's operators as one pipeline, and runs parts of it."""
