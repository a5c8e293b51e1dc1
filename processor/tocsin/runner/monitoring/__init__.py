"""A worker's health and metrics."""
