"""This package answers questions about a checked plan, such as how far back it looks or what an edit makes cold.

Each module answers one question. For backfill, read `state_parts`, then `cold_dependents` and `warm_up_reach`.
"""
