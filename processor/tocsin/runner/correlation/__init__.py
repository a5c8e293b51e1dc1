"""Runs the correlator, which groups and inhibits alerts, for an app on Kafka. Start with `host.py`."""
