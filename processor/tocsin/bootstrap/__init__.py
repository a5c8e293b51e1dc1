"""Builds what a command or a Python caller needs: the settings, the plugins, the plan and the destinations.

Start at `settings.py`. `registry.py` loads the plugins, and `plans.py` loads a plan with them.
"""
