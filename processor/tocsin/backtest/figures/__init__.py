"""Counts, comparisons and scores of what plans fired."""
