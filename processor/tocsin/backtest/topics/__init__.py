"""History in topics, replayed on all cores."""
