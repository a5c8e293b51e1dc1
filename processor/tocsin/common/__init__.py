"""This package has what every layer may use: errors, the wall clock, and a cache on disk."""
