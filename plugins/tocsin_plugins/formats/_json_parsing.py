"""Both of JSON's readers skip a Schema Registry's frame, and recognise a bad payload, by these definitions."""

UNREADABLE = (ValueError, ArithmeticError, RecursionError)

ID_FRAME, GUID_FRAME = 5, 17
"""These are the sizes of the frames that start with the bytes 0 and 1. They are here so that they need no NumPy."""


def unframed(payload: bytes) -> bytes:
    """Takes off any frame. No JSON starts with either byte, so plain and framed payloads can be mixed."""
    if payload[:1] > b"\1":
        return payload
    return payload[GUID_FRAME if payload[:1] == b"\1" else ID_FRAME :] or payload
