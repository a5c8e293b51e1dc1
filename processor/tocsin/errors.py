"""Failures that are told in one message, with no traceback."""


class UsageError(Exception):
    """The plan, the settings or the arguments are wrong. Exit code 2."""


class RunError(Exception):
    """Tocsin can't go on. The message names the cause and, if there is one, the remedy. Exit code 1."""
