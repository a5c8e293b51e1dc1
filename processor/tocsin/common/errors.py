"""These errors are shown to the user as one message, with no traceback."""


class UsageError(Exception):
    """The plan, the settings or the arguments are wrong. Exit code 2."""


class RunError(Exception):
    """Tocsin can't go on. The message names the cause and, if there is one, the remedy. Exit code 1."""


class Unreachable(RunError):
    """Kafka has not answered for a while. That ends a command, but a worker that has been running waits it out."""


class StartOver(RunError):
    """A worker's topics are no longer those that it was set up for, so it has to be set up anew."""


class BacktestWarning(UserWarning):
    """A plan has run, but something about its input may have cost firings, such as records that were refused."""
