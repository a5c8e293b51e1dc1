"""Gathers what a worker has done, and commits it in one transaction."""
