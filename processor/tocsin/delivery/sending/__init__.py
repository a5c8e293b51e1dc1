"""Calls a destination's plugin, and decides when to try again.

Start with `sender.py`. `attempts.py` judges its failures, and `destinations.py` finds the plugin for an address.
"""
