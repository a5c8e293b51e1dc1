"""Sliding windows, such as `AVG(x : 5m)`."""
