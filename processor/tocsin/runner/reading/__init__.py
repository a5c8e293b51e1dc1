"""Reads a worker's input, and decides when that input is idle."""
