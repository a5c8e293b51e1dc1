"""The state topic: how state is written to it and restored from it."""
