"""Serves the HTTP API and the console's pages. Start at `api.py`, which puts the routes behind `access.py`.

A route's docstring is its description in the OpenAPI document.
"""
