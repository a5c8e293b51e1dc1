"""Turns the messages of input topics into batches for an engine."""
