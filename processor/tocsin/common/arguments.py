"""Messages name an argument as the caller knows it: as a flag on the command line, and as a keyword in Python."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

_IN_PYTHON = ContextVar[bool | None]("in_python", default=None)
"""The outermost caller decides, since a command calls the Python API."""
_KEYWORDS = {"--from": "start", "--to": "end", "--input": "inputs", "--for": "duration", "--plugin": "plugins"}
"""Any other flag has a keyword of its own name."""


def called_from_python() -> AbstractContextManager[None]:
    """Has `argument` name keywords within this block, in this thread."""
    return _called_from(in_python=True)


def called_from_shell() -> AbstractContextManager[None]:
    """Has `argument` name flags within this block, also inside the Python API."""
    return _called_from(in_python=False)


@contextmanager
def _called_from(in_python: bool) -> Iterator[None]:
    token = _IN_PYTHON.set(in_python if (outer := _IN_PYTHON.get()) is None else outer)
    try:
        yield
    finally:
        _IN_PYTHON.reset(token)


def argument(flag: str, value: str | bool = "", of: str = "") -> str:
    """Returns the flag or its keyword, for a message, with a value if one is given. True is the value of a switch.

    `of` is the name that the value is for, as in `--input readings=FILE`.
    """
    if not _IN_PYTHON.get():
        return flag if value in ("", True) else f"{flag} {of}{'=' if of else ''}{value}"
    keyword = _KEYWORDS.get(flag) or flag.removeprefix("--").replace("-", "_")
    if of:
        return f"{keyword}={{{of!r}: ...}}"
    return f"{keyword}={value!r}" if value else f"{keyword}="
