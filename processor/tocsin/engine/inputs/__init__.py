"""Turns decoded records into batches with keys, times and watermarks."""
