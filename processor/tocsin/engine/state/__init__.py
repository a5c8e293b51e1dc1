"""A flow's state: its keys, the typed cells that operators declare for each key, and their saved form."""
