"""Builds what a command or a Python caller needs: the settings, the plugins, the plan and the destinations."""
