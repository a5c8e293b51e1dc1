"""These helpers turn a damaged or oversized file into a UsageError, for all the readers of files."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tocsin.common.errors import RunError, UsageError

MAX_WHOLE_BYTES = 256 * 2**20
"""A file or block that has to be read whole may be at most this large."""


class TooLarge(Exception):
    """The part of a file that this names is over `MAX_WHOLE_BYTES` once it is unpacked."""


@contextmanager
def damage_reported(name: str, problem: str = "is damaged, or can't be read") -> Iterator[None]:
    """Reports any error of a library that reads the file as this problem."""
    try:
        yield
    except (UsageError, RunError):
        raise
    except TooLarge as part:
        raise UsageError(f"{name} has {part} that unpacks to over {MAX_WHOLE_BYTES // 2**20} MiB") from None
    except NotImplementedError as error:
        raise UsageError(f"{name} uses what Tocsin doesn't read: {error}") from None
    except Exception as error:  # On bad bytes, these libraries raise all kinds.
        raise UsageError(f"{name} {problem}: {str(error) or type(error).__name__}") from None


def held_whole(pieces: Iterable[bytes], name: str) -> bytes:
    """Joins the pieces of a file. Raises UsageError if it is too large."""
    data = bytearray()
    for piece in pieces:
        data += piece
        if len(data) > MAX_WHOLE_BYTES:
            raise UsageError(
                f"{name} would have to be read whole, and is over {MAX_WHOLE_BYTES // 2**20} MiB: "
                "save JSON as one object a line, and give Parquet, ORC or Arrow unpacked, as a file of its own"
            )
    return bytes(data)
