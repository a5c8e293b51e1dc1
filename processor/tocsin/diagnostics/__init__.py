"""This package gathers what a run tells its user: counts, warnings, and whether the input fits the plan.

Start at `summary.py`.
"""
