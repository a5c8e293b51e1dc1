"""This module finds the tombstones that Kafka Connect has wrapped, and makes ordinary ones of them."""

from dataclasses import replace

from tocsin.columns import Blobs
from tocsin.kafka.client.message_columns import Messages
from tocsin.plugin._connect import LONGEST_WRAPPED_TOMBSTONE, WRAPPED_TOMBSTONE


def with_tombstones(messages: Messages) -> Messages:
    """Returns the messages with a null value in the place of each `{"schema":null,"payload":null}`."""
    values = messages.values
    if len(values.data) < len(b"null}"):
        return messages
    doubtful = (values.data[values.offsets[1:] - 2] == ord("l")).nonzero()[0]  # Few other values end as `null}` does.
    if not len(doubtful):
        return messages
    short = doubtful[values.sizes[doubtful] <= LONGEST_WRAPPED_TOMBSTONE].tolist()
    if not (wrapped := {n for n in short if WRAPPED_TOMBSTONE.fullmatch(values[n] or b"")}):
        return messages
    return replace(messages, values=Blobs.of([None if n in wrapped else v for n, v in enumerate(values.tolist())]))
