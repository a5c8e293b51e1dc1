"""Reads records from input files."""
