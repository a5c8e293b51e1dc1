"""An app's committed state in memory, and the queries on it."""
