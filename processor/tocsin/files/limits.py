"""These helpers turn a damaged or oversized file into a UsageError, for all the readers of files."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tocsin.common.errors import UsageError

MAX_WHOLE_BYTES = 256 * 2**20
"""A file or block that has to be read whole may be at most this large."""


@contextmanager
def damage_reported(name: str) -> Iterator[None]:
    """Reports any error of the Avro or Parquet library as damage to the file."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # On bad bytes, these libraries raise all kinds.
        raise UsageError(f"{name} is damaged, or can't be read: {str(error) or type(error).__name__}") from None


def held_whole(pieces: Iterable[bytes], name: str) -> bytes:
    """Joins the pieces of a file. Raises UsageError if it is too large."""
    data = bytearray()
    for piece in pieces:
        data += piece
        if len(data) > MAX_WHOLE_BYTES:
            raise UsageError(
                f"{name} would have to be read whole, and is over {MAX_WHOLE_BYTES // 2**20} MiB: "
                "save JSON as one object a line, and give Parquet as a file of its own"
            )
    return bytes(data)
