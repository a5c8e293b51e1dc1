"""This package names and creates an app's own topics, and checks their settings. Start with `app_topics.py`."""
