"""Hands the write token that a server made at its start to whoever started it."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from tempfile import NamedTemporaryFile

log = logging.getLogger(__name__)


@contextmanager
def showing_link(link: str) -> Iterator[None]:
    """Shows a link that holds the token, for as long as the context lasts.

    Output that doesn't go to a terminal is often collected, and read by others. So the link then goes into
    a file that only this user can read, and the log has the file's name.
    """
    with ExitStack() as stack:
        if sys.stdout.isatty():
            print(f"To change rules and silences too, open {link}", flush=True)
        else:
            try:
                file = stack.enter_context(NamedTemporaryFile("w", prefix="tocsin-console-", suffix=".txt"))
                print(link, file=file, flush=True)
                log.info("to change rules and silences too, open the link in %s", file.name)
            except OSError as error:
                log.warning("to change rules and silences, set [server] write_token: no link can be saved (%s)", error)
        yield
