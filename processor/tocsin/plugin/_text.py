"""These helpers put users' text into messages and paths."""

import difflib
import hashlib
import json
import math
import re
from collections.abc import Iterable
from typing import Any

_as_json = json.JSONEncoder(ensure_ascii=False).encode
_PLAIN = re.compile(r"[a-z0-9_]([a-z0-9_.-]{0,62}[a-z0-9_-])?")


def did_you_mean(word: str, choices: Iterable[str]) -> str | None:
    """Returns a hint that names the nearest of the choices, or None if none is close."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f"did you mean {by_lower[close[0]]}?" if close else None


def show(value: Any) -> str:
    """Returns a JSON value as it reads in a message."""
    if isinstance(value, str):
        return value
    is_plain_number = type(value) is int or (type(value) is float and math.isfinite(value))
    return repr(value) if is_plain_number else _as_json(value)


def path_name(*values: Any) -> str:
    """Returns a file name for these values. It stays in its folder, and differs from others' in any letter case."""
    if len(values) == 1 and _PLAIN.fullmatch(text := show(values[0])) and not text.endswith((".avro", ".tmp")):
        return text
    readable = re.sub(r"[^A-Za-z0-9_-]", "_", "-".join(map(show, values))[:48])
    return f"{readable}~{hashlib.sha256(json.dumps(values).encode()).hexdigest()[:24]}"
