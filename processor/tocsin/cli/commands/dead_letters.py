"""`tocsin dead-letters`"""

import base64
from collections import Counter
from typing import Any

from tocsin.cli import printing
from tocsin.cli.arguments import (
    AsJson,
    with_settings,
)
from tocsin.cli.settings import Settings
from tocsin.plugin import MILLISECOND, TIME_MAX, format_time

_SHOWN_BYTES = 200


@with_settings
def dead_letters(settings: Settings, as_json: AsJson = False) -> None:
    """Show the records that an app has refused, and why."""
    from tocsin.kafka.listings import read_dead_letters

    counts = Counter[str]()
    for letters in read_dead_letters(*settings.open_app()):
        counts.update(letter["stream"] for letter in letters)
        if as_json:
            printing.print_json(map(_as_json, letters))
        else:
            print("".join(map(_as_text, letters)), end="", flush=True)
    streams = ", ".join(f"{stream}: {count:,}" for stream, count in counts.most_common())
    printing.last_word(f"dead letters: {counts.total():,}" + (f" ({streams})" if streams else ""))


def _time(letter: dict[str, Any]) -> str | None:
    time = (letter["timestamp"] or -1) * MILLISECOND
    return format_time(time) if 0 <= time <= TIME_MAX else None


def _as_json(letter: dict[str, Any]) -> dict[str, Any]:
    shown = {name: letter[name] for name in ("stream", "reason", "topic", "partition", "offset", "size", "cut")}
    shown["time"] = _time(letter)
    for name in ("key", "value"):
        try:
            shown[name] = None if letter[name] is None else letter[name].decode()
        except UnicodeDecodeError:
            shown[f"{name}_base64"] = base64.b64encode(letter[name]).decode()
    return shown


def _as_text(letter: dict[str, Any]) -> str:
    place = "" if letter["offset"] is None else f" partition {letter['partition']} offset {letter['offset']}"
    lines = [f"{_time(letter) or '-'}  {letter['stream']}  {letter['topic']}{place}: {letter['reason']}"]
    for name in ("key", "value"):
        if (data := letter[name]) is not None:
            more = "..." if len(data) > _SHOWN_BYTES else ""
            lines.append(f"    {name:<5}  {data[:_SHOWN_BYTES].decode(errors='backslashreplace')}{more}")
    return "".join(f"{printing.tame(line)}\n" for line in lines)
