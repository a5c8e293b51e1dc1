"""This package has the inputs that a replay reads. Start with the interface in `base.py`."""
