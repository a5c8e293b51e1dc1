"""This package follows an app's logs: the topics of one partition that all its workers and commands read.

Start with `tail.py`, which reads any of them. Each other module turns one log's records into its current meaning.
"""
