"""Lookalikes are keys that differ only as a spreadsheet or another system would have respelt them.

They are different keys, since 7 and 007 may be two machines. But where only a lookalike is found, users are told.
"""

import unicodedata
from typing import Any

DIFFERENCES = "leading zeros, a leading apostrophe or the Unicode form of an accent"


def plain_spelling(key: Any) -> Any:
    """Returns the spelling that a key shares with its lookalikes. The key may be a tuple of fields."""
    if not isinstance(key, str):
        return tuple(map(plain_spelling, key)) if isinstance(key, tuple) else key
    text = unicodedata.normalize("NFC", key).removeprefix("'")
    return (text.lstrip("0") or "0") if text.isdigit() else text
